"""Ranges, smoothing and FP16, on small graphs that are built to be hard."""

import numpy as np
import onnx_ir as ir
import pytest
import torch
from torch import nn

from eyedge.calibration import editing as edit
from eyedge.calibration.activations import largest_magnitudes, measure
from eyedge.calibration.fp16 import round_every_result, to_fp16, too_wide
from eyedge.calibration.int8 import Quantiser
from eyedge.calibration.ranges import choose_range
from eyedge.calibration.scoring import SIMULATION
from eyedge.calibration.smoothing import smooth
from eyedge.calibration.store import Store
from eyedge.export.sources.tracing import TorchSource
from eyedge.export.tidy import tidy
from eyedge.imaging import Preprocess

PREPROCESS = Preprocess(32, "bilinear", (0.5, 0.5, 0.5), (0.2, 0.25, 0.3))
INPUTS = list(np.random.default_rng(0).normal(size=(16, 1, 3, 32, 32)).astype(np.float32))


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "weights")


def _trace(network, store):
    return tidy(TorchSource(network, (3, 32, 32)).graph(), store)


def _run(model, store, inputs=INPUTS):
    return np.concatenate([*map(SIMULATION.load(store.save(model, "run.onnx").path), inputs)])


@torch.no_grad()
def _lopsided(kind, gains):
    """A network in which one layer multiplies its channels by `gains`, and the next divides."""
    torch.manual_seed(0)
    stem, gains = nn.Conv2d(3, 16, 4, 4), torch.tensor(gains).float()
    if kind == "cnn":
        first, second = nn.Conv2d(16, 16, 1), nn.Conv2d(16, 16, 1)
        body = [first, nn.ReLU(), second]
    else:
        first, second = nn.LayerNorm(16), nn.Linear(16, 16)
        body = [nn.Flatten(2), _Tokens(), first, second]
    first.weight.transpose(0, -1).mul_(gains)
    first.bias.mul_(gains)
    second.weight.transpose(1, -1).div_(gains)
    return nn.Sequential(stem, nn.ReLU(), *body, nn.ReLU(), nn.Flatten(), nn.Linear(1024, 4))


class _Tokens(nn.Module):
    def forward(self, image):
        return image.transpose(1, 2)


@pytest.mark.parametrize("kind", ["cnn", "transformer"])
def test_smoothing_keeps_the_function_and_rescues_faint_channels(store, kind):
    model = _trace(_lopsided(kind, [50] + [1] * 15), store)
    wanted, smoothed = _run(model, store), smooth(model, store, INPUTS)
    np.testing.assert_allclose(_run(smoothed, store), wanted, atol=1e-4)

    def error(graph):
        quantiser = Quantiser(graph, store, PREPROCESS, INPUTS.copy)
        rounded = quantiser.quantise(quantiser.candidates("tensorrt"), "tensorrt", "minmax")
        return np.std(_run(rounded, store) - wanted)

    assert error(smoothed) < error(model) / 4


def test_fp16_holds_in_fp32_only_what_would_overflow(store):
    model = _trace(_lopsided("cnn", [3e5] + [1] * 15), store)
    wide = too_wide(model, largest_magnitudes(model, store, INPUTS))
    assert [layer.name in wide for layer in edit.layers(model.graph)] == [False, True, True, True]
    got = _run(round_every_result(to_fp16(model, wide)), store)
    np.testing.assert_allclose(got, _run(model, store), atol=2e-3)
    with np.errstate(over="ignore"):
        assert not np.isfinite(_run(round_every_result(to_fp16(model, set())), store)).all()


@pytest.mark.parametrize(
    ("method", "least", "most"),
    [
        ("minmax", 60, 60),
        ("peaks", 4, 6),
        ("percentile", 4, 6),
        ("entropy", 3, 20),
        ("mse", 20, 58),
    ],
)
def test_each_kind_of_range_treats_one_outlier_in_its_own_way(store, method, least, most):
    image = ir.val("image", ir.DataType.FLOAT, (1, 3, 100, 100))
    graph = ir.Graph([image], [], nodes=[], opset_imports={"": 19}, name="trial")
    graph.outputs.append(result := edit.add_node(graph, "Relu", "relu", image))
    inputs = np.random.default_rng(0).normal(size=(20, 1, 3, 100, 100)).astype(np.float32)
    inputs[0, 0, 0, 0, 0] = 60
    seen = measure(ir.Model(graph, ir_version=10), store, [result], inputs)[result.name]
    low, high = choose_range(seen, method)
    assert low == 0
    assert least <= high <= most


@pytest.mark.parametrize("mean", [(0.5, 0.5, 0.5), (0.485, 0.456, 0.406)])
def test_a_stem_in_int8_loses_next_to_nothing_of_a_photograph(store, healthy, mean):
    torch.manual_seed(0)
    preprocess = Preprocess(32, "bilinear", mean, (0.2, 0.25, 0.3))
    stem = nn.Conv2d(3, 16, 5, bias=False)
    model = _trace(nn.Sequential(stem, nn.Flatten(), nn.Linear(16 * 28 * 28, 64)), store)
    eyes = [preprocess(healthy[top:][:200, 250:450]) for top in range(100, 400, 10)]
    quantiser = Quantiser(model, store, preprocess, eyes.copy)
    rounded = quantiser.quantise(quantiser.candidates("cpu"), "cpu", "minmax")
    wanted, got = (_run(graph, store, eyes) for graph in (model, rounded))
    assert 0 < np.std(got - wanted) < 0.01 * wanted.std(axis=0).mean()
