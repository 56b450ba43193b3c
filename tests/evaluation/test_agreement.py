import json

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

from eyedge.evaluation import statistics
from eyedge.evaluation.classes import confusion
from eyedge.export.drawn_scans import CLASSES, draw_scan

# Shrout and Fleiss, Psychological Bulletin 86(2), 1979, table 2. They give ICC(2,1) as 0.29.
JUDGES = np.array(
    [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
)
# Bland and Altman, Lancet 327, 1986. They give a mean difference of -2.1 and a deviation of 38.8.
WRIGHT = [494, 395, 516, 434, 476, 557, 413, 442, 650, 433, 417, 656, 267, 478, 178, 423, 427]
MINI = [512, 430, 520, 428, 500, 600, 364, 380, 658, 445, 432, 626, 260, 477, 259, 350, 451]


def _evaluated(cli, tmp_path, *words):
    status, _, error = cli("evaluate", *words, "--out", tmp_path / "out")
    assert status == 0, error
    return json.loads((tmp_path / "out/evaluation.json").read_text())


def test_the_icc_is_the_published_one_and_weights_count_as_repeats():
    assert statistics.observed(statistics.icc(JUDGES), 6) == pytest.approx(0.29, abs=0.005)
    weights = np.array([2, 0, 1, 3, 1, 1])
    repeated = JUDGES.repeat(weights, axis=0)
    for measure in (statistics.icc, lambda table: statistics.limit(table[:, 0], 1.96)):
        wanted = statistics.observed(measure(repeated), 8)
        assert measure(JUDGES)(weights[None] * 1.0)[0] == pytest.approx(wanted)


def test_two_devices_get_the_published_limits_and_a_plot(cli, tmp_path):
    rows = [
        "large,$mini$,note",
        *(f"{a},{b},x" for a, b in zip(WRIGHT, MINI, strict=True)),
        "400,,x",
    ]
    (table := tmp_path / "flows.csv").write_text("\n".join(rows))
    (pair,) = _evaluated(cli, tmp_path, table, "--agreement", "large", "$mini$")["agreement"]
    figures = [pair[name]["value"] for name in ("lower_limit", "bias", "upper_limit")]
    assert figures == pytest.approx([-2.1 - 1.96 * 38.8, -2.1, -2.1 + 1.96 * 38.8], abs=0.1)
    assert pair["rows"] == 17
    assert 0.8 < pair["icc"]["low"] < pair["icc"]["value"] < pair["icc"]["high"] < 1
    assert 'alt="Bland-Altman plot of large' in (tmp_path / "out/evaluation.html").read_text()
    assert "'note' must hold numbers" in cli("evaluate", table, "--agreement", "large", "note")[2]


def test_dice_is_scikit_learns_f1_for_masks_and_high_for_the_bundled_network(cli, tmp_path):
    for name in ("images", "masks", "mine"):
        (tmp_path / name).mkdir()
    wanted = []
    for n in range(6):
        (scan, mask), mine = draw_scan(70 + 8 * n, n), draw_scan(60, n)[1]
        for name, pixels in {"images": scan, "masks": mask, "mine": mine}.items():
            Image.fromarray(pixels).save(tmp_path / name / f"{n}.png")
        wanted.append(metrics.f1_score(mask.ravel() == 1, mine.ravel() == 1))
    (labels := tmp_path / "labels.csv").write_text(
        "file,mask\n" + "".join(f"{n}.png,{n}.png\n" for n in range(6))
    )
    (tmp_path / "classes.csv").write_text(
        "value,name\n" + "".join(f"{c.value},{c.name}\n" for c in CLASSES)
    )
    found = _evaluated(cli, tmp_path, labels, "--dice", "--masks", tmp_path / "mine")["dice"]
    assert (found["RNFL"]["value"], found["disc"]) == (pytest.approx(np.mean(wanted)), None)
    assert _evaluated(cli, tmp_path, labels, "--dice")["dice"]["RNFL"]["low"] > 0.85


def test_the_figures_for_several_classes_are_scikit_learns():
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=90)
    shares = rng.dirichlet(np.ones(4), 90) + 0.3 * np.eye(4)[truth]
    found, named = (
        confusion(list("abcd"), truth, shares, list(map(str, range(90)))),
        shares.argmax(1),
    )
    assert found.matrix == metrics.confusion_matrix(truth, named).tolist()
    overall = metrics.accuracy_score, metrics.balanced_accuracy_score, metrics.cohen_kappa_score
    got = [found.accuracy.value, found.balanced_accuracy.value, found.kappa.value]
    assert got == pytest.approx([score(truth, named) for score in overall])
    own = [
        [c.precision.value, c.sensitivity.value, c.f1.value, c.images]
        for c in found.classes.values()
    ]
    assert np.transpose(own) == pytest.approx(
        np.array(metrics.precision_recall_fscore_support(truth, named))
    )
    assert found.classes["c"].auc.value == pytest.approx(
        metrics.roc_auc_score(truth == 2, shares[:, 2])
    )
