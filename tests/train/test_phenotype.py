"""From unlabelled discs to a phenotype in `eyedge screen` and the clinic."""

import csv
import io
import json
import shutil
from functools import partial
from pathlib import Path
from unittest.mock import patch

import msgspec
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from eyedge import Screener
from eyedge.cli import main
from eyedge.evaluation.labels import LabelledSet
from eyedge.export.recipe_file import read_recipe
from eyedge.export.sources.trees import Tokens, Votes
from eyedge.imaging import Preprocess
from eyedge.pack import Pack
from eyedge.train import dino, disc_classes, trees
from eyedge.train.disc_recipe import DinoRecipe, Discs, PhenotypeRecipe
from eyedge.train.squares import Squares
from tests.edge.clinic.conftest import photographs, serve  # noqa: F401
from tests.train.conftest import INPUT
from tests.train.discs import CLASSES, draw_disc

VIT = {"architecture": "test_vit", "arguments": {"depth": 2}, "preprocess": INPUT}
GRIDS = {
    "forest": {"trees": [60], "depth": [1, 7], "leaf": [1]},
    "xgboost": {
        "trees": [6],
        "depth": [3],
        "rate": [0.3],
        "rows": [0.8],
        "columns": [0.3],
        "gamma": [0.1],
    },
}
NAMES = sorted(name.lower().replace(" ", "_") for name in CLASSES)


@pytest.fixture(scope="module")
def discs(tmp_path_factory):
    """Two discs to a patient, and half as many of APON. The second grader calls APON focal."""
    folder, rows = tmp_path_factory.mktemp("discs"), ["file,patient,phenotype,one,two"]
    for number, kind in enumerate(CLASSES):
        for seed in range(16 if kind == "APON" else 28):
            Image.fromarray(draw_disc(kind, seed)).save(folder / f"{number}-{seed}.png")
            other = kind.replace("APON", "focal thinning")
            rows.append(f"{number}-{seed}.png,{number}-{seed // 2},{kind},{kind},{other}")
    (folder / "labels.csv").write_text("\n".join(rows))
    torch.manual_seed(0)
    network = timm.create_model("test_vit", depth=2, img_size=64)
    save_file(network.state_dict(), folder / "vit.safetensors")
    return folder / "labels.csv"


def _tables(discs, data=(), **phenotype):
    return {
        "data": {"labels": discs, "shows": "disc", **dict(data)},
        "phenotype": VIT | GRIDS | {"start": discs.with_name("vit.safetensors")} | phenotype,
    }


@pytest.fixture(scope="module")
def trained(discs):
    from umap import UMAP

    tables = _tables(discs, {"graders": ["one", "two"]})
    (recipe := discs.with_name("recipe.toml")).write_bytes(
        msgspec.toml.encode(tables, enc_hook=str)
    )
    out = discs.with_name("out")
    with patch("umap.UMAP", partial(UMAP, n_epochs=20)):  # it runs uncompiled
        assert main(["train", "phenotype", str(recipe), "--out", str(out)]) == 0
    return out


def test_the_report_has_every_class_grid_point_grader_and_cluster(trained):
    report = json.loads((trained / "phenotype.json").read_text())
    assert list(report["trained_on"]) == NAMES
    assert report["with_copies"] == 6 * 2 * max(report["trained_on"].values())
    assert [t["settings"]["depth"] for t in report["trials"]][-1] == 1
    chosen = report["test"][report["trials"][0]["kind"]]
    assert report["test"].keys() == {"forest", "xgboost"}
    assert chosen["balanced_accuracy"]["value"] > 0.6
    assert np.sum(chosen["matrix"]) + sum(report["trained_on"].values()) == 156
    assert report["graders"][0]["agreed"]["value"] == pytest.approx(140 / 156)
    for found in report["clusterings"].values():
        assert sorted(len(c["members"]) for c in found["clusters"])[0] > 0
        assert (len(found["clusters"]), sum(len(c["members"]) for c in found["clusters"])) == (
            5,
            156,
        )
    assert (trained / "phenotype.html").read_text().count("<img") == 6 * 2 + 1 + 2 * 5


def test_the_pack_names_new_discs_and_never_clears_a_crop(trained, cli, save, tmp_path):
    files = [save(draw_disc(kind, 99 + n), f"{kind}{n}.png") for kind in CLASSES for n in range(3)]
    words = ["--pack", trained / "pack", "--disc-crops"]
    rows = list(csv.DictReader(io.StringIO(cli("screen", *files, *words, "--format", "csv")[1])))
    assert {(row["decision"], row["reasons"]) for row in rows} == {("retake", "disc_only")}
    truth = [kind.lower().replace(" ", "_") for kind in CLASSES for _ in range(3)]
    right = np.mean([row["phenotype_class"] == true for row, true in zip(rows, truth, strict=True)])
    assert right > 0.6
    assert sum(float(rows[0][f"phenotype_{name}_share"]) for name in NAMES) == pytest.approx(
        1, abs=1e-4
    )
    lines = (f"{file.name},{file.stem[:-1]}\n" for file in files)
    (tmp_path / "labels.csv").write_text("file,phenotype\n" + "".join(lines))
    assert (
        f"Accuracy {right:.3f}"
        in cli("evaluate", tmp_path / "labels.csv", *words, "--out", tmp_path)[1]
    )
    assert "has no detector or phenotype for a disc" in cli("screen", files[0], "--disc-crops")[2]


def test_a_phenotype_changes_no_decision_and_needs_a_clear_disc(
    trained, screener, healthy, diseased
):
    with Screener(trained / "pack") as own:
        for eye, has_one in (
            (healthy, True),
            (diseased, True),
            (healthy // 12, False),
            (healthy[:, 230:], False),
        ):
            result, before = own.screen(eye), screener.screen(eye)
            assert (result.decision, result.findings) == (before.decision, before.findings)
            assert list(result.phenotypes) == ["phenotype"] * has_one
        frame = own.examine(healthy)
        assert own.fuse([frame, frame]).phenotypes == frame.result.phenotypes


def test_it_can_be_kept_for_eyes_with_a_finding(trained, tmp_path, healthy, diseased):
    folder = shutil.copytree(trained / "pack", tmp_path / "pack")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["models"][-1]["when"] = "dr"
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with Screener(folder) as own:
        assert [len(own.screen(eye).phenotypes) for eye in (healthy, diseased)] == [0, 1]


def test_the_clinic_shows_it(trained, serve):  # noqa: F811
    running = serve()
    running.clinic.install_pack("ada", trained / "pack")
    visit = running.api.visit(running.api.register(), right=("healthy",))
    assert visit["captures"][0]["result"]["phenotypes"]["phenotype"]["label"] in NAMES
    assert running.api.http.get(f"/visits/{visit['id']}").text.count("disc is most like") == 2


def test_a_merge_leaves_five_classes_and_no_copy_or_patient_crosses_a_split(discs, tmp_path):
    data = Discs(
        labels=discs, shows="disc", graders=("two",), merge={"focal": ("Focal thinning", "APON")}
    )
    labelled = disc_classes.classed(data)
    assert len(set(labelled.text("phenotype"))) == 5
    assert labelled.text("phenotype") == labelled.text("two")
    train, test = disc_classes.divided(
        Squares.read(labelled, Preprocess(**INPUT), tmp_path, "disc"), data, 0
    )
    classes = np.unique(train.labelled.text("phenotype"), return_inverse=True)[1]
    copied, origins = disc_classes.balanced(train, classes, 2, 0, tmp_path)
    assert not set(copied.labelled.patients) & set(test.labelled.patients)
    assert set(np.bincount(classes[origins])) == {2 * np.bincount(classes).max()}
    assert len(set(copied.cached)) == len(copied)


def test_labels_that_mean_nothing_make_no_pack(discs, recipe, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("eyedge.train.phenotype._write_report", lambda *_: None)
    files = LabelledSet.whole(discs).files
    rows = "".join(
        f"{file},{side}\n"
        for file, side in zip(files, np.random.default_rng(0).integers(2, size=156), strict=True)
    )
    (labels := tmp_path / "labels.csv").write_text(f"file,phenotype\n{rows}")
    file = recipe(**_tables(discs, {"labels": labels}, classifiers=["xgboost"], copies=1))
    status, _, error = cli("train", "phenotype", file, "--out", tmp_path / "out")
    assert (status, (tmp_path / "out/pack").exists()) == (2, False)
    assert "not shown to be well above chance" in error
    assert "is not a dino recipe" in cli("train", "dino", file, "--out", tmp_path / "other")[2]


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("kind", ["forest", "xgboost"])
def test_the_trees_give_their_librarys_own_probabilities(kind, classes):
    rng, labels = np.random.default_rng(0), np.arange(120) % classes
    features = rng.normal(labels[:, None], 2, (120, 9)).round(1).astype(np.float32)  # many on a cut
    model = trees.fit(trees.Trial(kind, {"trees": 15, "depth": 5}), features[:80], labels[:80], 0)
    got = Votes(trees.tensors_of(model, features)).shares(features)
    assert got == pytest.approx(0.99 * model.predict_proba(features) + 0.01 / classes, abs=1e-5)


def test_dino_resumes_exactly_and_its_projection_is_the_teachers(
    discs, recipe, cli, tmp_path, monkeypatch
):
    wanted = {
        "images": discs,
        "shows": "disc",
        "epochs": 2,
        "batch": 52,
        "local_side": 32,
        "local_crops": 2,
    }
    file, step, pairs = recipe(dino=VIT | wanted), dino._step, []

    def stopping(pair, *rest):
        pairs.append(pair)
        if len(pairs) == 5:
            raise KeyboardInterrupt
        return step(pair, *rest)

    monkeypatch.setattr(dino, "_step", stopping)
    assert [cli("train", "dino", file, "--out", tmp_path / out)[0] for out in "aab"] == [130, 0, 0]
    assert len(pairs) == 5 + 3 + 6
    resumed, whole = (load_file(tmp_path / out / "backbone.safetensors") for out in "ab")
    assert all(torch.equal(resumed[name], whole[name]) for name in whole)
    backbone = timm.create_model("test_vit", depth=2, img_size=64, num_classes=0).eval()
    backbone.load_state_dict(whole)
    images = torch.randn(2, 3, 64, 64)
    got = Tokens(backbone, load_file(tmp_path / "b/projection.safetensors"))(images)
    assert got.shape == (2, 2048)
    assert torch.allclose(got, pairs[-1].teacher.eval()(images), atol=1e-4)
    student, teacher = (net[0].pos_embed for net in (pairs[-1].student, pairs[-1].teacher))
    assert not torch.equal(student, teacher)


def test_dino_stops_once_its_loss_has_not_fallen_for_its_patience(
    discs, recipe, cli, tmp_path, monkeypatch
):
    def step(pair, _, __, epoch, *___):
        pair.steps += 1
        pair.losses[epoch] += [5, 3, 4, 3.5, 1][epoch]
        epochs.append(epoch)
        return 0.0

    monkeypatch.setattr(dino, "_step", step)
    monkeypatch.setattr(dino, "_crops", lambda *_: np.zeros(1, np.uint8))
    epochs, wanted = (
        [],
        {"images": discs, "shows": "disc", "epochs": 5, "patience": 2, "batch": 156},
    )
    assert cli("train", recipe(dino=VIT | wanted), "--out", tmp_path / "out")[0] == 0
    assert epochs == [0, 1, 2, 3]


def test_the_recipes_have_the_published_settings():
    folder = Path(__file__).parents[2] / "recipes"
    own = read_recipe(folder / "disc-dino.toml", DinoRecipe, None).dino
    assert (own.local_crops, own.batch, own.rate, own.epochs, own.patience) == (
        6,
        32,
        1e-3,
        250,
        50,
    )
    for name in ("phenotype", "acrima"):
        wanted = read_recipe(folder / f"{name}.toml", PhenotypeRecipe, None).phenotype
        assert len(list(trees._grid(wanted))) == 27 + 64
        assert wanted.when in (None, *Pack().manifest.findings)
