import importlib.util
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file

from eyedge import Screener
from eyedge.export import graphs
from eyedge.export.recipe import Recipe
from eyedge.export.recipe_file import read_recipe
from eyedge.pack import PRECISIONS, Pack

STATED = "thresholds = { lesions = 0.5, haze = 0.5 }"
FITTED = '[findings]\nlabels = "labels.csv"\nsplit = "val"\nspecificity = 0.9'
ONLY_FP32 = {"licence =": 'precisions = ["fp32"]\nlicence ='}


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_checkpoint_becomes_a_pack_that_screens_as_pytorch_does(
    export, workshop, pytorch_probabilities, name
):
    status, err, out = export({"test_resnet": name})
    assert status == 0, err
    for precision in PRECISIONS:
        with Screener(out, precision=precision) as screener:
            for file in (workshop / f"images/{index}.png" for index in (0, 1, 3)):
                got = [finding.probability for finding in screener.screen(file).findings.values()]
                margin = {"fp32": 1e-3, "fp16": 1e-2, "int8": 0.1}[precision]
                assert got == pytest.approx(pytorch_probabilities(name, file), abs=margin)

    for graph in out.glob("*.onnx"):
        onnx.checker.check_model(graph, full_check=True)
        assert b"site-packages" not in graph.read_bytes()
    if importlib.util.find_spec("tensorrt_rtx"):
        from eyedge.runtime.tensorrt.engines import engine_plan

        for precision in PRECISIONS:
            assert engine_plan(Pack(out).networks("tensorrt", precision)[1], "a GPU")


def test_thresholds_are_fitted_on_labels(export, workshop):
    status, err, out = export({STATED: FITTED, **ONLY_FP32})
    assert status == 0, err
    validation = Pack(out).manifest.validation
    assert (validation.diseased, validation.healthy, validation.sensitivity) == (16, 16, 1)
    assert "sensitivity 1.000" in (out / "MODEL_CARD.md").read_text()
    with Screener(out) as screener:
        assert screener.precision == "fp32"
        results = screener.screen_many(workshop / f"images/{index}.png" for index in (2, 5))
        assert [result.findings["lesions"].positive for result in results] == [False, True]


def test_a_vit_trained_at_another_size_has_its_positions_resampled(export, workshop, tmp_path):
    trained = timm.create_model("test_vit", num_classes=2, img_size=96, dynamic_img_size=True)
    trained.load_state_dict(load_file(workshop / "test_vit.safetensors"))
    status, err, out = export({"test_resnet": "test_vit", "side = 96": "side = 128", **ONLY_FP32})
    assert status == 0, err
    pack = Pack(out)
    case = pack.manifest.golden[0]
    pixels = np.asarray(Image.open(out / case.file))
    wanted = trained.eval()(torch.tensor(pack.manifest.detectors[0].preprocess(pixels)))[0]
    assert case.logits["spots"] == pytest.approx(wanted.tolist(), abs=1e-3)


def _negated(convert):
    def convert_wrongly(*arguments):
        model = convert(*arguments)
        next(node for node in model.graph.node if "logits" in node.output).output[0] = "before"
        model.graph.node.append(onnx.helper.make_node("Neg", ["before"], ["logits"]))
        return model

    return convert_wrongly


def test_a_precision_that_fails_parity_is_left_out(export, monkeypatch):
    monkeypatch.setattr(graphs, "to_int8", _negated(graphs.to_int8))
    status, err, out = export({})
    assert status == 0, err
    assert Pack(out).precisions("cpu") == Pack(out).precisions("tensorrt") == ["fp32", "fp16"]
    assert not list(out.glob("*int8*"))
    assert "spots.int8-cpu.onnx is left out" in (out / "MODEL_CARD.md").read_text()


def test_no_pack_is_written_if_fp32_fails_parity(export, monkeypatch, tmp_path):
    monkeypatch.setattr(graphs, "equalise", _negated(graphs.equalise))
    status, err, _ = export({})
    assert status == 2
    assert "in FP32, probabilities moved" in err
    assert [path.name for path in tmp_path.iterdir()] == ["recipe.toml"]


@pytest.mark.parametrize(
    ("replacements", "cause"),
    [
        ({'name = "trial"': "name = trial"}, "recipe.toml: "),
        ({", std = [0.3, 0.2, 0.2]": ""}, "missing required field `std`"),
        ({"mean = [0.5,": "mean = [123.7,"}, "mean"),
        ({"licence": "license"}, "unknown field `license`"),
        ({'"sigmoid"': '"softmax"'}, "softmax"),
        ({STATED: ""}, "needs `thresholds`"),
        ({"haze = 0.5": "fog = 0.5"}, "exactly the outputs"),
        ({'e = "test_resnet"': 'e = "hf-hub:someone/model"'}, "timm has no architecture"),
        ({'e = "test_resnet"': 'e = "resnet18"'}, "does not fit resnet18"),
        ({', "haze"]': "]", ", haze = 0.5": ""}, "with 1 outputs"),
        ({"test_resnet.safetensors": "absent.safetensors"}, "absent.safetensors: cannot be read"),
        ({"test_resnet.safetensors": "labels.csv"}, "labels.csv: "),
        ({'images = "images"': 'images = "absent"'}, "absent: "),
        ({'images = "images"': 'images = "labels.csv"'}, "its splits are ['val']"),
        ({STATED: FITTED, '"haze"]': '"nevus"]'}, "labels.csv: no column 'nevus'"),
    ],
)
def test_a_bad_recipe_names_the_cause_and_writes_nothing(export, replacements, cause):
    status, err, out = export(replacements)
    assert status == 2
    assert cause in err
    assert not out.exists()


def test_a_checkpoint_cannot_run_code(export, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": Trap()}, tmp_path / "trap.pth")
    status, err, _ = export({"test_resnet.safetensors": str(tmp_path / "trap.pth")})
    assert status == 2
    assert "could run code" in err
    assert not (tmp_path / "ran").exists()


def test_a_network_with_a_constant_output_is_refused(export, workshop, tmp_path):
    state = load_file(workshop / "test_resnet.safetensors")
    state["fc.weight"].zero_()
    torch.save({"state_dict": state}, tmp_path / "dead.pth")
    status, err, _ = export({"test_resnet.safetensors": str(tmp_path / "dead.pth")})
    assert status == 2
    assert "the same for every image" in err


def test_an_existing_folder_is_left_alone(export, tmp_path):
    (tmp_path / "pack").mkdir()
    status, err, out = export({})
    assert (status, list(out.iterdir())) == (2, [])
    assert "already exists" in err


def test_the_bundled_pack_is_the_one_that_its_recipe_describes():
    recipe = read_recipe(Path(__file__).parents[2] / "recipes/default.toml", Recipe, None)
    manifest = Pack().manifest
    assert (recipe.version, recipe.not_screened) == (manifest.version, manifest.not_screened)
    for planned, model in zip(recipe.models, manifest.models, strict=True):
        assert (planned.preprocess, planned.origin) == (model.preprocess, model.origin)
        assert planned.outputs == tuple(output.name for output in model.outputs)
        assert set(planned.precisions) == {graph.precision for graph in model.graphs}
