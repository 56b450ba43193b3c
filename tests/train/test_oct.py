"""From drawn B-scans to packs that segment and classify through `eyedge oct`."""

import argparse
import csv
import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from eyedge.export.drawn_scans import CLASSES, draw_scan
from eyedge.export.recipe_file import read_recipe
from eyedge.export.segmenter_recipe import SegmenterRecipe
from eyedge.pack import Pack
from eyedge.train.recipe import FineTuning
from eyedge.train.segment import SegmentRecipe
from eyedge.train.sweep_recipe import Sweep
from tests.edge.oct.test_command import SCALE, circle_file
from tests.train.conftest import INPUT

SHAPE = {"features": [8, 12, 16], "strides": [[1, 1], [2, 2], [2, 2]], "encoder": [1, 1, 1]}
CIRCLES = [*SCALE, "--pattern", "circle", "--across-um", "28.6", "--format", "jsonl"]


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """120 circle scans, half of them thinned. The first 20 also have masks."""
    folder, rng = tmp_path_factory.mktemp("scans"), np.random.default_rng(0)
    rows, masked = ["file,patient,split,glaucoma"], ["file,mask,patient"]
    for n in range(120):
        scan, mask = draw_scan(rng.normal(55 if n % 2 else 110, 7), n)
        Image.fromarray(scan[::2, ::2]).save(folder / f"{n}.png", compress_level=1)
        rows.append(f"{n}.png,p{n // 2},{'train' if n < 68 else 'val'},{n % 2}")
        if n < 20:
            Image.fromarray(mask[::2, ::2] * 40).save(folder / f"{n}-mask.png")
            masked.append(f"{n}.png,{n}-mask.png,p{n // 2}")
    names = ["background", "RNFL", "rest", "rest", "rest", "rest"]
    legend = (f"{40 * c.value},{name}" for c, name in zip(CLASSES, names, strict=True))
    for name, lines in {
        "labels": rows,
        "masked": masked,
        "classes": ["value,name", *legend],
    }.items():
        (folder / f"{name}.csv").write_text("\n".join(lines))
    return folder


def test_folds_are_trained_averaged_and_exported_at_every_precision(
    scans, recipe, cli, tmp_path, save
):
    wanted = {
        "shape": SHAPE,
        "height": 128,
        "width": 32,
        "folds": 2,
        "epochs": 50,
        "batch": 5,
        "rate": 0.03,
    }
    file = recipe(
        data={"labels": scans / "masked.csv"}, oct_segment=wanted, pack={"dice_loss": 0.03}
    )
    out = tmp_path / "run"
    assert cli("train", "oct-segment", file, "--out", out)[0] == 0
    assert "Dice on 20 held-out scans" in (out / "export.toml").read_text()
    status, _, error = cli("export", out / "export.toml", "--out", pack := tmp_path / "pack")
    assert status == 0, error
    net = Pack(pack, "oct").manifest.segmenter
    assert [(c.value, c.name) for c in net.classes] == [
        (0, "background"),
        (40, "RNFL"),
        (80, "rest"),
    ]
    assert (net.layers, len(net.graphs) + len(net.left_out)) == (2 * 6, 4)
    assert all(graph.overlap.dice_loss <= 0.03 for graph in net.graphs)
    files = [save(draw_scan(microns, 500)[0], f"{microns}.png") for microns in (55, 110)]
    thin, thick = map(json.loads, cli("oct", *files, "--pack", pack, *CIRCLES)[1].splitlines())
    assert thin["cprnfl_um"]["global"] + 25 < thick["cprnfl_um"]["global"]


def test_a_patient_or_a_scan_on_both_sides_is_refused(scans, recipe, cli, tmp_path):
    wanted = {"shape": SHAPE, "height": 128, "width": 32, "folds": 1, "epochs": 1}
    for second, cause in (
        ("1.png,1-mask.png,a", "patient a is in both"),
        ("0.png,0-mask.png,b", "one image is in both"),
    ):
        (labels := scans / "leak.csv").write_text(
            f"file,mask,patient,split\n0.png,0-mask.png,a,train\n{second},val"
        )
        file = recipe(data={"labels": labels}, oct_segment=wanted)
        assert cause in cli("train", file, "--out", tmp_path / "run")[2]


@pytest.fixture(scope="module")
def retfound(scans):
    """A small ViT as RETFound's pretraining saves one: with a decoder, options, and no head."""
    torch.manual_seed(0)
    state = timm.create_model("test_vit", depth=2, img_size=96, num_classes=0).state_dict()
    state |= {"mask_token": torch.zeros(1, 1, 8), "decoder_embed.weight": torch.zeros(8, 64)}
    torch.save({"model": state, "args": argparse.Namespace(lr=1e-3)}, file := scans / "mae.pth")
    arguments = {"depth": 2, "global_pool": "avg"}
    return {
        "architecture": "test_vit",
        "arguments": arguments,
        "start": file,
        "preprocess": INPUT,
    } | {
        "batch": 8,
        "rate": 2e-3,
        "augment": "reframe",
    }


def test_a_retfound_checkpoint_is_fine_tuned_and_classifies_circles(
    scans, retfound, recipe, cli, tmp_path
):
    network = retfound | {"name": "circle", "findings": ["glaucoma"], "epochs": 20}
    data = {"labels": scans / "labels.csv", "shows": "circle"}
    file = recipe(
        data=data,
        networks=[network],
        pack={"precisions": ["fp32"], "findings": {"specificity": 0.95}},
    )
    assert cli("train", file, "--out", tmp_path / "run")[0] == 0
    status, _, error = cli(
        "export", tmp_path / "run/export.toml", "--out", pack := tmp_path / "pack"
    )
    assert status == 0, error
    (folder := tmp_path / "new").mkdir()
    for name, microns in {"a": 45, "b": 125}.items():
        (folder / f"{name}.vol").write_bytes(circle_file(microns))
    Image.fromarray(np.zeros((496, 384), np.uint8)).save(tmp_path / "blank.png")
    lines = cli("oct", folder, tmp_path / "blank.png", "--pack", pack, *CIRCLES)[1].splitlines()
    thinned, healthy, blank = map(json.loads, lines)
    assert (thinned["decision"], healthy["decision"]) == ("refer", "no_referral")
    assert (healthy["layers"], round(healthy["cprnfl_um"]["global"])) == ("device", 125)
    assert blank["decision"] in ("retake", "refer")
    (row,) = csv.DictReader(
        cli("oct", folder / "b.vol", "--pack", pack, "--format", "csv")[1].splitlines()
    )
    assert row["not_screened"].split("|") == healthy["not_screened"] != []
    words = [*SCALE, "--pattern", "line", "--across-um", "10", "--pack", pack]
    assert "No classification: needs a circle scan" in cli("oct", scans / "0.png", *words)[1]


def test_a_sweep_takes_circle_scans_and_a_retfound_checkpoint(
    scans, retfound, recipe, cli, tmp_path
):
    data, tuned = (
        {"labels": scans / "labels.csv", "shows": "circle"},
        {"name": "RETFound", "epochs": [15]},
    )
    file = recipe(data=data, finding="glaucoma", sizes=[30], repeats=1, tuned=[retfound | tuned])
    status, out, _ = cli("sweep", file, "--out", tmp_path / "out", "--workers", "1")
    assert (status, out.split()[3]) == (0, "30")
    assert float(out.split()[4]) > 0.8


@pytest.mark.parametrize(
    ("name", "schema"),
    [
        ("oct-segment", SegmentRecipe),
        ("retfound-oct", FineTuning),
        ("retfound-oct-sweep", Sweep),
        ("nnunet", SegmenterRecipe),
        ("disc", FineTuning),
    ],
)
def test_the_recipes_are_valid(name, schema):
    assert isinstance(
        read_recipe(Path(__file__).parents[2] / f"recipes/{name}.toml", schema, None), schema
    )
