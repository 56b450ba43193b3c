import re

import cv2
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import SVC

from eyedge import Screener
from eyedge.calibration.scoring import ONNXRUNTIME, runtime_for
from eyedge.calibration.store import Store
from eyedge.export.sources.tracing import TorchSource
from eyedge.export.tidy import tidy
from eyedge.pack import Pack
from eyedge.train import classifiers
from tests.train.conftest import TINY


def _by_scikit_learn(kind, taught, labels, tested):
    if kind == "neighbours":
        nearest = (NearestNeighbors().fit(taught[labels == label]) for label in (0, 1))
        healthy, diseased = ((each.kneighbors(tested)[0] ** 2).mean(axis=1) for each in nearest)
        return (healthy - diseased) / tested.shape[1]
    if kind == "forest":
        forest = RandomForestClassifier(300, max_depth=10, class_weight="balanced", random_state=0)
        return forest.fit(taught, labels).predict_proba(tested)[:, 1]
    model = SVC(gamma="auto") if kind == "svm" else LogisticRegression(C=20 / taught.shape[1])
    model.set_params(class_weight="balanced").fit(taught, labels)
    return model.decision_function(tested) - model.intercept_


@pytest.mark.parametrize("kind", ["logistic", "forest", "svm", "neighbours"])
def test_each_classifier_scores_as_scikit_learn_does(kind):
    rng, labels = np.random.default_rng(0), (np.arange(60) % 3 == 0).astype(float)
    taught, tested = (rng.normal(labels[:, None], 2, (60, 12)).astype(np.float32) for _ in range(2))
    standard = [(each - taught.mean(axis=0)) / taught.std(axis=0) for each in (taught, tested)]
    wanted = _by_scikit_learn(kind, standard[0], labels, standard[1])
    got = classifiers.scores(classifiers.fit_head(kind, taught, labels, 0), tested)
    assert got == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("kind", ["logistic", "forest", "svm", "neighbours"])
def test_each_classifier_exports_and_gives_no_finite_score_for_a_broken_feature(kind, tmp_path):
    rng, labels = np.random.default_rng(0), (np.arange(60) % 3 == 0).astype(float)
    taught = rng.normal(labels[:, None], 2, (60, 12)).astype(np.float32)
    head = classifiers.fit_head(kind, taught, labels, 0)
    source = TorchSource(torch.nn.Sequential(torch.nn.Flatten(), head), (3, 2, 2))
    store = Store(tmp_path / "weights")
    graph = store.save(tidy(source.graph(), store), "head.onnx").path
    for runtime in {ONNXRUNTIME, runtime_for("int8", ("cpu",))}:
        infer, features = runtime.load(graph), taught[0] + 0.3
        wanted = classifiers.scores(head, features[None])
        assert infer(features.reshape(1, 3, 2, 2))[0] == pytest.approx(wanted, abs=1e-4)
        for broken in (np.nan, np.inf, -np.inf):
            features[0] = broken
            assert not np.isfinite(infer(features.reshape(1, 3, 2, 2))).any()


def test_a_clinic_adds_a_finding_and_keeps_the_rest_of_its_pack(
    cli, recipe, backbone, save, screener, healthy, diseased, tmp_path
):
    rng, rows = np.random.default_rng(0), ["file,nevus"]
    for n in range(54):
        eye = np.array(
            Image.fromarray(healthy).resize((300, 300)).rotate(n * 6.5, Image.Resampling.BICUBIC)
        )
        rows.append(
            f"{save(_with_nevus(eye, rng) if n % 3 == 0 else eye, f'{n}.png')},{int(n % 3 == 0)}"
        )
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    wanted = backbone | {"finding": "nevus", "classifier": "forest"}
    file = recipe(data={"labels": "labels.csv"}, low_shot=wanted)
    status, _, err = cli("train", file, "--out", tmp_path / "run")
    assert status == 0, err

    with Screener(tmp_path / "run/pack") as extended:
        spotted, clear = extended.screen(_with_nevus(healthy, rng)), extended.screen(healthy)
        others = extended.screen(diseased).findings
    assert spotted.findings["nevus"].positive
    assert spotted.findings["nevus"].probability > clear.findings["nevus"].probability + 0.5
    assert "nevus" not in clear.not_screened
    assert others | screener.screen(diseased).findings == others
    notes = Pack(tmp_path / "run/pack").manifest.notes
    assert "18 images with it and 36 without" in notes
    assert float(re.search(r"sensitivity \S+ \((\S+) to", notes)[1]) < 0.85


def _with_nevus(eye, rng):
    centre = (rng.uniform(0.35, 0.65, 2) * len(eye)).astype(int).tolist()
    return cv2.circle(eye.copy(), centre, len(eye) // 9, (70, 70, 65), -1)


@pytest.mark.parametrize(
    ("finding", "rows", "cause"),
    [
        ("chance", 160, "is not shown, so there is no pack"),
        ("spots", 40, "It needs 50, of 10 patients of each kind"),
        ("dr", 160, "already has 'dr'"),
    ],
)
def test_a_finding_that_is_not_proven_gives_no_pack(
    cli, recipe, backbone, eyes, tmp_path, finding, rows, cause
):
    header, *lines = eyes.read_text().splitlines()
    kept = (f"{eyes.parent}/{line}" for line in lines[:rows])
    (tmp_path / "labels.csv").write_text("\n".join([header, *kept]))
    file = recipe(data={"labels": "labels.csv"}, low_shot=backbone | {"finding": finding})
    status, _, err = cli("train", file, "--out", tmp_path / "run")
    assert (status, cause in err) == (2, True), err
    assert not (tmp_path / "run/pack").exists()


def test_infomax_learns_to_match_views_and_leaves_a_backbone(cli, recipe, eyes, tmp_path, caplog):
    file = recipe(infomax=TINY | {"images": eyes.parent, "epochs": 6, "batch": 16, "rate": 3e-3})
    status, _, err = cli("train", file, "--out", tmp_path / "run")
    assert status == 0, err
    assert float(re.findall(r"loss (\S+)", caplog.text)[-1]) < 0.85 * np.log(16)  # which is chance
    network = timm.create_model("test_resnet", num_classes=0)
    network.load_state_dict(load_file(tmp_path / "run/backbone.safetensors"))
