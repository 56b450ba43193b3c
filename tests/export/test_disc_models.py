"""A detector of the disc, and a refiner, added to the bundled pack."""

import json

import msgspec
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from eyedge import Screener
from eyedge.cli import main
from eyedge.pack import Pack

INPUT = {"side": 32, "filter": "bilinear", "mean": [0.5] * 3, "std": [0.25] * 3}


@pytest.fixture(scope="module")
def export(tmp_path_factory, study):
    """The network's logit is how bright the crop is: about 0 for the study's discs."""
    folder = tmp_path_factory.mktemp("disc")
    weights = {"w": np.full((1, 3), 2, np.float32), "b": np.array([-1], np.float32)}
    nodes = [
        helper.make_node("GlobalAveragePool", ["x"], ["mean"]),
        helper.make_node("Flatten", ["mean"], ["flat"]),
        helper.make_node("Gemm", ["flat", "w", "b"], ["y"], transB=1),
    ]
    ends = (
        [helper.make_tensor_value_info(n, 1, s)] for n, s in (("x", [1, 3, 32, 32]), ("y", [1, 1]))
    )
    graph = helper.make_graph(
        nodes, "g", *ends, [numpy_helper.from_array(v, k) for k, v in weights.items()]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    onnx.save(model, folder / "pale.onnx")
    lines = study.read_text().splitlines()[1:53]
    rows = (
        f"{study.parent}/{line.split(',')[0]},{int(line[-1] == '0')},{int(n % 4 == 1)}"
        for n, line in enumerate(lines)
    )
    (folder / "labels.csv").write_text("\n".join(["file,pale,dr", *rows]))

    def export(name, **model):
        model |= {
            "name": name,
            "view": "disc",
            "source": "onnx",
            "layout": "nchw",
            "preprocess": INPUT,
        }
        model |= {"checkpoint": "pale.onnx", "activation": "sigmoid", "precisions": ["fp32"]}
        tables = {
            "name": name,
            "version": "1",
            "min_fundus_px": 256,
            "not_screened": ["x"],
            "extends": {},
        }
        tables |= {
            "parity": {"images": "labels.csv"},
            "models": [model | {"licence": "-", "origin": "-"}],
        }
        (folder / "recipe.toml").write_bytes(msgspec.toml.encode(tables))
        assert main(["export", str(folder / "recipe.toml"), "--out", str(folder / name)]) == 0
        return folder / name

    export.labels = folder / "labels.csv"
    return export


def test_an_eye_whose_disc_a_detector_cannot_see_is_never_cleared(export, healthy, screener):
    pack = export("pallor", classes=["pale"], thresholds={"pale": 0.999})
    without = healthy.copy()
    without[210:430, 20:230] = healthy[210:430, 470:680][:, ::-1]
    assert screener.screen(without).quality.gradable
    with Screener(pack) as own:
        seen, unseen = own.examine(healthy), own.screen(without)
        assert (seen.result.decision, "pale" in seen.result.findings) == ("no_referral", True)
        assert seen.heatmaps(["pale"])["pale"].shape == (640, 640, 3)
        assert (unseen.quality.reasons, "pale" in unseen.findings) == (["no_disc"], False)
        assert unseen.decision != "no_referral"
    with Screener(pack, disc_crops=True) as own:
        crop = own.screen(seen.disc_crop)
    assert (crop.decision, crop.findings) == ("retake", {"pale": seen.result.findings["pale"]})


def test_a_refiner_runs_only_in_doubt_and_keeps_the_specificity(
    export, healthy, diseased, screener, cli, tmp_path
):
    clear = screener.screen(healthy).findings["dr"]
    refines = {"above": (clear.probability + clear.threshold) / 2, "weight": 0.25}
    pack = export("second", role="refiner", classes=["dr"], refines=refines)
    refinement = Pack(pack).manifest.models[-1].refines
    with Screener(pack) as own:
        low, high = own.examine(healthy), own.examine(diseased)
    assert ("second" in low.inference.logits, low.result.findings["dr"]) == (False, clear)
    first, second = (high.inference.logits[name][0] for name in ("detector", "second"))
    logit = 0.75 * first + 0.25 * second + refinement.offset
    assert high.result.findings["dr"].probability == pytest.approx(1 / (1 + np.exp(-logit)))
    assert list(high.result.findings) == Pack().manifest.findings
    rates = []
    for words in (["--pack", pack], []):
        cli("evaluate", export.labels, *words, "--precision", "fp32", "--out", tmp_path)
        study = json.loads((tmp_path / "evaluation.json").read_text())
        rates.append(study["results"]["image"]["all"]["dr"]["specificity"]["value"])
    assert rates[0] == pytest.approx(rates[1], abs=0.02)
    assert 0 < rates[0] < 1
