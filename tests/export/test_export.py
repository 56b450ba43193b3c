import importlib.util
import json
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from eyedge import Screener
from eyedge.calibration import editing as edit
from eyedge.calibration import search, variants
from eyedge.calibration.int8 import shift_logits
from eyedge.export.recipe import Recipe
from eyedge.export.recipe_file import read_recipe
from eyedge.pack import PRECISIONS, Pack
from tests.export.workshop import INPUT

EVERY_PRECISION = {"precisions": PRECISIONS}
RECIPES = Path(__file__).parents[2] / "recipes"


def _report(pack):
    return json.loads(Path(f"{pack}-report/parity.json").read_text())


def _assert_fit_for_tensorrt(pack):
    """A batch of one, attention as timm spells it out, and each LayerNorm one node in FP32."""
    for precision in ("fp32", "fp16"):
        graph = ir.load(Pack(pack).networks("tensorrt", precision)[1].path).graph
        assert graph.inputs[0].shape == (1, 3, 96, 96)
        norms = [node for node in graph if node.op_type == "LayerNormalization"]
        assert [node.inputs[0].dtype for node in norms] == [ir.DataType.FLOAT] * 13
        scores = [node.inputs[0].producer() for node in graph if node.op_type == "Softmax"]
        # PyTorch's fused attention scales the keys too, where this only transposes them.
        forms = [(node.op_type, node.inputs[1].producer().op_type) for node in scores]
        assert forms == [("MatMul", "Transpose")] * 6


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_checkpoint_becomes_a_pack_that_screens_as_pytorch_does(
    export, workshop, study, examples, name
):
    checkpoint, size = workshop / f"{name}.safetensors", {"img_size": 96} if "vit" in name else {}
    # The photographs are all of one eye, so their scores nearly tie and rounding reorders them.
    ties = {"auc_loss": 0.05, "auc_bound": 0.1, "sensitivity_bound": 0.5, "specificity_bound": 0.5}
    margins = dict.fromkeys(PRECISIONS, ties | {"decisions_unchanged": 0.9})
    model = {"architecture": name, "checkpoint": checkpoint, **EVERY_PRECISION}
    status, err, out = export(model, margins=margins)
    assert status == 0, err
    network = timm.create_model(name, num_classes=2, checkpoint_path=checkpoint, **size).eval()
    wanted = network(examples[0][:8]).sigmoid().detach().numpy()
    for precision, margin in {"fp32": 2e-3, "fp16": 1e-2, "int8": 0.1}.items():
        with Screener(out, precision=precision) as screener:
            results = screener.screen_many(study.parent / f"images/{n}.png" for n in range(8))
            got = [[each.probability for each in result.findings.values()] for result in results]
        np.testing.assert_allclose(got, wanted, atol=margin)
    Screener(out, "onnxruntime", "int8").close()  # which rounds otherwise than OpenVINO

    with Screener(out) as screener:
        examination = screener.examine(study.parent / "images/1.png")
        assert examination.heatmaps(["dr"])["dr"].shape == (640, 640, 3)
    if "resnet" in name:  # behind a linear head, a map's mean is the logit less the bias
        logits = (
            examination.inference.evidence["spots"].mean(axis=(1, 2)) + network.fc.bias.tolist()
        )
        np.testing.assert_allclose(logits, examination.inference.logits["spots"], atol=0.2)
    else:
        assert not examination.inference.evidence
        _assert_fit_for_tensorrt(out)

    for graph in out.glob("*.onnx"):
        onnx.checker.check_model(graph, full_check=True)
        assert b"site-packages" not in graph.read_bytes()
    if importlib.util.find_spec("tensorrt_rtx"):
        from eyedge.runtime.tensorrt.engines import engine_plan

        for precision in PRECISIONS:
            assert engine_plan(Pack(out).networks("tensorrt", precision)[1], "a GPU")

    report = _report(out)
    calibration = Path(f"{out}-report/calibration.csv").read_text().split()[1:]
    assert (report["passed"], len(report["photographs"]), len(calibration)) == (True, 64, 32)
    assert not set(calibration) & set(report["photographs"].values())


def test_the_maps_of_a_head_with_a_hidden_layer_follow_its_gradient(
    export, study, examples, tmp_path
):
    torch.manual_seed(0)
    network = timm.create_model("mobilenetv3_small_050", num_classes=2)
    with torch.no_grad():
        for _ in range(30):  # fills in the batch norms
            network(examples[0][:16])
        network.classifier.weight *= 5
    save_file(network.eval().state_dict(), checkpoint := tmp_path / "mobile.safetensors")
    unlabelled = {"images": study.parent / "images"}
    middle = network(examples[0]).median(0).values.sigmoid().tolist()
    model = {"architecture": "mobilenetv3_small_050", "checkpoint": checkpoint}
    status, err, out = export(
        model | {"thresholds": {"dr": middle[0] + 1e-3, "haze": middle[1] + 1e-3}},
        calibration=unlabelled,
    )
    assert status == 0, err
    features = network.forward_features(examples[0][1:2]).detach().requires_grad_()
    network.forward_head(features)[0, 0].backward()
    wanted = 9 * (features * features.grad).sum(1)[0].detach().numpy()
    with Screener(out, "onnxruntime") as screener:
        got = screener.examine(study.parent / "images/1.png").inference.evidence["spots"][0]
    np.testing.assert_allclose(got, wanted, atol=0.03 * np.abs(wanted).max())


def test_two_models_share_a_pack_and_their_thresholds_are_fitted_together(export, study, cli):
    first = {"findings": {"dr": ["dr"]}, "thresholds": None}
    second = {
        "name": "vit",
        "architecture": "test_vit",
        "checkpoint": "test_vit.safetensors",
        "preprocess": INPUT | {"side": 100, "crop": 96},
        "findings": {"haze": ["haze"]},
        "thresholds": None,
    }
    status, err, out = export(first, second, findings={"labels": study, "specificity": 0.9})
    assert status == 0, err
    validation = Pack(out).manifest.validation
    assert (validation.diseased, validation.healthy, validation.sensitivity) == (60, 36, 1)
    assert "sensitivity 1.000" in cli("inspect", out)[1]
    with Screener(out) as screener:
        results = screener.screen_many(study.parent / f"images/{n}.png" for n in (1, 6))
        positives = [[each.positive for each in result.findings.values()] for result in results]
    assert positives == [[True, False], [False, True]]


def test_the_search_leaves_in_float_the_one_layer_that_int8_breaks(export, monkeypatch):
    quantise = search.Quantiser.quantise

    def break_one(quantiser, layers, scheme, method):
        model = quantise(quantiser, layers, scheme, method)
        for node in model.graph:
            if node.name == "conv1.3.weights.dq":
                edit.set_constant(node, 1, 30 * edit.array(node.inputs[1]))
        return model

    monkeypatch.setattr(search.Quantiser, "quantise", break_one)
    status, err, out = export(EVERY_PRECISION)
    assert status == 0, err
    assert Pack(out).manifest.detectors[0].graph("cpu", "int8").wider_layers == (
        "conv1.3",
        "fc",
    )
    noises = _report(out)["sensitivity"]["spots"]
    assert max(noises, key=noises.get) == "conv1.3"


def test_a_model_whose_int8_fails_ships_as_fp16_and_the_report_says_why(export):
    status, err, out = export(EVERY_PRECISION, margins={"int8": {"largest_change": 0}})
    assert status == 0, err
    assert Pack(out).precisions("cpu") == Pack(out).precisions("tensorrt") == ["fp32", "fp16"]
    assert not list(out.glob("*int8*"))
    assert "spots.int8-cpu.onnx is left out: dr probability" in (out / "MODEL_CARD.md").read_text()
    assert "left out: spots.int8-cpu.onnx" in _report(out)["outcome"]


def test_no_pack_is_written_if_fp32_fails_parity(export, monkeypatch, tmp_path):
    monkeypatch.setattr(variants, "round_to_fp16", lambda m: shift_logits(m, np.float32([[3, 3]])))
    status, err, out = export({"stored_as": "fp16"})
    assert status == 2
    assert "in FP32, " in err
    assert {path.name for path in tmp_path.iterdir()} == {"recipe.toml", "pack-report"}
    assert not _report(out)["passed"]


@pytest.mark.parametrize(
    "mistake",
    [
        {"classes": ["haze", "dr"]},
        {"preprocess": INPUT | {"channels": "bgr"}},
        {"preprocess": INPUT | {"mean": (0, 0, 0), "std": (1, 1, 1)}},
    ],
)
def test_a_recipe_that_misdescribes_its_model_cannot_reach_the_known_auc(export, mistake):
    status, err, out = export(mistake | {"auc": {"dr": 0.999, "haze": 0.999}})
    assert (status, out.exists()) == (2, False)
    assert "check the class order and the preprocessing" in err


@pytest.mark.parametrize(
    ("model", "tables", "cause"),
    [
        ({"preprocess": {"side": 96, "filter": "bicubic"}}, {}, "missing required field `mean`"),
        ({"preprocess": INPUT | {"mean": (124, 116, 104)}}, {}, "mean"),
        ({"preprocess": INPUT | {"crop": 128}}, {}, "`crop` is larger"),
        ({"classes": None}, {}, "must state its `classes`"),
        ({"license": "CC0"}, {}, "unknown field `license`"),
        ({"activation": "softmax"}, {}, "needs `findings`"),
        ({"findings": {"dr": ["severe"]}}, {}, "names ['severe']"),
        ({"thresholds": None}, {}, "needs `thresholds`"),
        ({"thresholds": {"dr": 0.5, "fog": 0.5}}, {}, "exactly the outputs"),
        ({"architecture": "hf-hub:someone/model"}, {}, "timm has no architecture"),
        ({"architecture": "resnet18"}, {}, "test_resnet.safetensors: does not fit"),
        ({"classes": ["dr"], "thresholds": {"dr": 0.5}}, {}, "size mismatch for fc.weight"),
        ({"checkpoint": "absent.safetensors"}, {}, "absent.safetensors: cannot be read"),
        ({"checkpoint": __file__}, {}, "test_export.py: "),
        ({}, {"calibration": {"images": "absent"}}, "absent: "),
        ({}, {"margins": {"int8": {"auc": 0.1}}}, "unknown field `auc`"),
    ],
)
def test_a_bad_recipe_names_the_cause_and_writes_nothing(export, tmp_path, model, tables, cause):
    status, err, _ = export(model, **tables)
    assert (status, [path.name for path in tmp_path.iterdir()]) == (2, ["recipe.toml"])
    assert cause in err


def test_a_network_with_a_constant_output_is_refused(export, workshop, tmp_path):
    state = load_file(workshop / "test_resnet.safetensors")
    state["fc.weight"].zero_()
    torch.save({"state_dict": state}, tmp_path / "dead.pth")
    status, err, _ = export({"checkpoint": tmp_path / "dead.pth"})
    assert status == 2
    assert "the same for every image" in err


def test_an_existing_folder_is_left_alone(export, tmp_path):
    (tmp_path / "pack").mkdir()
    status, err, out = export()
    assert (status, list(out.iterdir())) == (2, [])
    assert "already exists" in err


def test_the_bundled_pack_is_the_one_that_its_recipe_describes():
    recipe, manifest = read_recipe(RECIPES / "default.toml", Recipe, None), Pack().manifest
    assert (recipe.version, recipe.not_screened) == (manifest.version, manifest.not_screened)
    for planned, model in zip(recipe.models, manifest.models, strict=True):
        assert (planned.input.on_device, planned.origin) == (model.preprocess, model.origin)
        assert list(planned.outputs) == [output.name for output in model.outputs]
        assert set(planned.precisions) == {graph.precision for graph in model.graphs}


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("five-cnns", [512, 512, 224, 299, 299]), ("retfound", [224]), ("dino", [224])],
)
def test_the_recipes_of_published_methods_are_valid(name, sizes):
    recipe = read_recipe(RECIPES / f"{name}.toml", Recipe, None)
    assert [model.input.size for model in recipe.models] == sizes
