"""Crops, position embeddings and graphs that are easily reproduced almost, but not quite."""

from pathlib import Path

import msgspec
import numpy as np
import onnx
import onnx.parser
import onnx_ir as ir
import pytest
import timm
import torch
import transformers.image_transforms
from torchvision.transforms.functional import center_crop

from eyedge.calibration.activations import largest_magnitudes
from eyedge.calibration.fp16 import round_every_result, to_fp16, too_wide
from eyedge.calibration.scoring import SIMULATION
from eyedge.calibration.store import Store
from eyedge.export.adaptor import adapt, attach
from eyedge.export.model_recipe import AnyModel, Input
from eyedge.export.recipe import Recipe
from eyedge.export.recipe_file import read_recipe
from eyedge.export.sources import open_source
from eyedge.export.tidy import tidy
from tests.export.conftest import MODEL, without_none
from tests.export.workshop import INPUT

READY = {"source": "onnx", "architecture": None, "layout": "nchw"}


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "weights")


def _recipe(**changes):
    return msgspec.convert(without_none(MODEL | changes), AnyModel, dec_hook=lambda _, path: path)


def _ready(folder, body, shape="N, 3, 96, 96", opset=13):
    text = f'<ir_version: 8, opset_import: ["" : {opset}]> g (float[{shape}] x) => (float[N, 2] y)'
    onnx.save(onnx.parser.parse_model(f"{text} {{ {body} }}"), folder / "ready.onnx")
    return READY | {"checkpoint": folder / "ready.onnx"}


def _run(model, store, image):
    return SIMULATION.load(store.save(model, "run.onnx").path)(image)


@pytest.mark.parametrize(("side", "crop"), [(256, 224), (342, 299), (257, 224)])
def test_the_centre_crop_is_that_of_the_library_that_trained_the_network(
    store, tmp_path, side, crop
):
    image = np.random.default_rng(0).random((1, 3, side, side), np.float32)
    ends = f"""first = Constant <value_ints = [0, {crop * crop - 1}]> ()
        flat = Flatten (x)  y = Gather <axis = 1> (flat, first)"""
    ready = _ready(tmp_path, ends, f"N, 3, {crop}, {crop}", 19)
    for rounding, wanted in {
        None: center_crop(torch.from_numpy(image), crop).numpy(),
        "down": transformers.image_transforms.center_crop(image[0], (crop, crop))[None],
    }.items():
        stated = INPUT | {"side": side, "crop": crop, "crop_rounding": rounding}
        recipe = _recipe(**ready, preprocess=stated)
        assert np.array_equal(adapt(image, recipe.input), wanted)
        attach(model := open_source(recipe, store).graph(), recipe)
        assert np.array_equal(_run(tidy(model, store), store, image)[0], wanted[0, 0].flat[[0, -1]])


def test_the_retfound_recipe_has_the_published_preprocessing():
    recipe = read_recipe(Path(__file__).parents[2] / "recipes/retfound.toml", Recipe, None)
    imagenet = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
    assert recipe.models[0].input == Input(256, "bicubic", *imagenet, crop=224)


@torch.no_grad()
def test_dinov2_with_registers_has_its_positions_resampled_as_its_authors_do(store, tmp_path):
    """They add the positions, resized with antialiasing, and only then put in the registers."""
    torch.manual_seed(0)
    name, tiny = "vit_small_patch14_reg4_dinov2", {"embed_dim": 32, "depth": 1, "num_heads": 2}
    vit, head = timm.create_model(name, img_size=98, **tiny), torch.nn.Linear(32, 2)
    for scale in (vit.blocks[0].ls1, vit.blocks[0].ls2):
        scale.gamma.fill_(5)
    positions, registers = torch.randn(1, 1 + 37 * 37, 32), torch.randn(1, 4, 32)
    state = {key: value for key, value in vit.state_dict().items() if key != "reg_token"}
    torch.save(state | {"pos_embed": positions, "register_tokens": registers}, tmp_path / "d.pth")
    torch.save(head.state_dict(), tmp_path / "head.pth")

    image, grid = torch.randn(1, 3, 98, 98), positions[:, 1:].reshape(1, 37, 37, 32)
    grid = torch.nn.functional.interpolate(grid.movedim(3, 1), 7, mode="bicubic", antialias=True)
    patches = vit.patch_embed(image) + grid.flatten(2).transpose(1, 2)
    tokens = torch.cat([vit.cls_token + positions[:, :1], registers, patches], 1)
    tokens = vit.norm(vit.blocks(tokens))
    files = {"checkpoint": tmp_path / "d.pth", "head": tmp_path / "head.pth"}
    probe = {"class_tokens": 1, "patch_mean": "none", "preprocess": INPUT | {"side": 98}}
    recipe = _recipe(source="dino", architecture=name, arguments=tiny, **files, **probe)
    got = open_source(recipe, store).infer(image.numpy())
    np.testing.assert_allclose(got, head(tokens[:, 0]), atol=1e-5)


@pytest.mark.parametrize("square", ["Pow (centred, two)", "Mul (centred, centred)"])
def test_a_layer_norm_that_is_spelt_out_does_not_overflow_in_fp16(store, tmp_path, square):
    body = f"""two = Constant <value_float = 2.0> ()
        w = Constant <value = float[3, 2] {{1, 0, 0, 1, -1, 1}}> ()
        pooled = GlobalAveragePool (x)  row = Flatten (pooled)
        mean = ReduceMean <axes = [1]> (row)  centred = Sub (row, mean)
        squares = {square}  variance = ReduceMean <axes = [1]> (squares)
        spread = Sqrt (variance)  normal = Div (centred, spread)  y = MatMul (normal, w)"""
    source = open_source(_recipe(**_ready(tmp_path, body)), store)
    model = tidy(source.graph(), store)
    image = np.float32([900, -300, 50]).reshape(1, 3, 1, 1) * np.ones((96, 96), np.float32)
    half = to_fp16(model, too_wide(model, largest_magnitudes(model, store, [image])))
    assert ir.DataType.FLOAT16 in {node.outputs[0].dtype for node in half.graph}
    got = _run(round_every_result(half), store, image)
    np.testing.assert_allclose(got, source.infer(image), atol=0.01)


def test_a_graph_with_another_batch_size_frozen_into_it_is_refused(export, tmp_path):
    body = """shape = Constant <value_ints = [8, -1]> ()  pair = Constant <value_ints = [0, 1]> ()
        rows = Reshape (x, shape)  y = Gather <axis = 1> (rows, pair)"""
    status, err, out = export(_ready(tmp_path, body))
    assert (status, out.exists()) == (2, False)
    assert "ready.onnx: has 16 outputs" in err
