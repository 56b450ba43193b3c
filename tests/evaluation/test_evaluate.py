import json
import re
import shutil

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from eyedge.evaluation import cameras, plots
from eyedge.pack import BUNDLED

# Patient a's right eye has a poor capture that misses, and a good one that does not.
LABELS = """file,patient,eye,dr,amd
a1.jpg,a,right,1,0
a2.jpg,a,OD,,0
a3.jpg,a,left,0,0
b1.jpg,b,right,0,0
b2.jpg,b,left,0,0
c1.jpg,c,right,0,0
c2.jpg,c,left,0,1
d1.jpg,d,right,0,0
d2.jpg,d,left,,0
e1.jpg,e,right,0,0
"""
SCORES = """file,dr,amd,quality_score,gradable
a1.jpg,0.2,0.1,0.6,1
a2.jpg,0.9,0.1,0.9,1
a3.jpg,0.1,0.1,0.9,1
b1.jpg,0.1,0.1,0.9,1
b2.jpg,0.1,0.1,0.2,0
c1.jpg,0.1,0.1,0.9,1
c2.jpg,0.1,0.3,0.9,1
d1.jpg,0.7,0.1,0.9,1
d2.jpg,,,0,0
e1.jpg,0.1,0.1,0.9,1
"""


@pytest.fixture
def evaluate(cli, tmp_path, monkeypatch):
    """Evaluate tables given as text. Gives the JSON, or else the error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plots, "curves", lambda *_: "")  # slow, and the pack's test draws them

    def evaluate(labels, scores, *words):
        (tmp_path / "labels.csv").write_text(labels)
        (tmp_path / "scores.csv").write_text(scores)
        status, _, err = cli("evaluate", "labels.csv", "--scores", "scores.csv", *words)
        return err if status else json.loads((tmp_path / "evaluation/evaluation.json").read_text())

    return evaluate


def _table(**columns):
    rows = zip(*columns.values(), strict=True)
    lines = [f"{n}.jpg,{','.join(map(str, row))}" for n, row in enumerate(rows)]
    return "\n".join([f"file,{','.join(columns)}", *lines])


@pytest.mark.parametrize(
    ("level", "way", "finding", "caught", "cleared"),
    [
        ("image", "all", "referral", (0, 2), (4, 6)),
        ("image", "gradable", "referral", (0, 2), (4, 5)),
        ("eye", "all", "referral", (1, 2), (4, 6)),  # the better capture speaks for the eye
        ("eye", "all", "amd", (0, 1), (6, 8)),  # the two ungradable eyes are not cleared
        ("patient", "all", "referral", (1, 2), (1, 2)),  # d has an eye with no label
        ("patient", "gradable", "referral", (1, 2), (1, 1)),
    ],
)
def test_each_level_and_way_counts_as_by_hand(evaluate, level, way, finding, caught, cleared):
    found = evaluate(LABELS, SCORES)["results"][level][way][finding]
    for name, (hits, cases) in {"sensitivity": caught, "specificity": cleared}.items():
        assert (found[f"{name}_test"]["hits"], found[f"{name}_test"]["cases"]) == (hits, cases)
        assert found[name]["value"] == pytest.approx(hits / cases)


def test_the_ungradable_are_counted_and_a_stated_threshold_is_used(evaluate):
    study = evaluate(LABELS, SCORES, "--threshold", "amd=0.25")
    assert study["counts"]["image"] == {"cases": 10, "ungradable": 2, "no_score": 1}
    assert study["results"]["patient"]["all"]["referral"]["sensitivity"]["value"] == 1
    assert [m["file"] for m in study["mistakes"]["dr"]] == ["a1.jpg", "d1.jpg"]


def test_subgroups_graders_and_a_paired_comparison_agree_with_the_libraries(evaluate, tmp_path):
    rng = np.random.default_rng(0)
    labels, age, grade = (
        rng.integers(2, size=600),
        rng.integers(20, 90, 600),
        rng.integers(4, size=600),
    )
    second = np.where(rng.random(600) < 0.7, grade, rng.integers(4, size=600))
    good, poor = (stats.norm.cdf(gap * (labels - 0.5) + rng.normal(size=600)) for gap in (3, 1))
    (tmp_path / "other.csv").write_text(_table(dr=poor))
    words = ["--by", "age:40,60", "--graders", "one", "two", "--against", "other.csv"]
    study = evaluate(_table(dr=labels, age=age, one=grade, two=second), _table(dr=good), *words)

    middle = (age >= 40) & (age < 60)
    assert study["subgroups"]["age: 40 to under 60"]["all"]["dr"]["auc"]["value"] == pytest.approx(
        roc_auc_score(labels[middle], good[middle])
    )
    assert study["graders"][0]["quadratic"]["value"] == pytest.approx(
        cohen_kappa_score(grade, second, weights="quadratic")
    )
    wanted = stats.bootstrap(
        (labels, good, poor),
        lambda y, a, b: np.mean((a >= 0.5)[y == 1]) - np.mean((b >= 0.5)[y == 1]),
        paired=True,
        n_resamples=2000,
        method="percentile",
        random_state=0,
    ).confidence_interval
    found = study["comparison"]["image"]["dr"]["sensitivity"]
    assert [found["estimate"][end] for end in ("low", "high")] == pytest.approx(wanted, abs=0.01)
    assert found["verdict"] == "superior"

    (tmp_path / "other.csv").write_text(_table(dr=good))
    reverse = evaluate(_table(dr=labels), _table(dr=poor), "--against", "other.csv")
    assert reverse["comparison"]["image"]["dr"]["auc"]["verdict"] == "inferior"


@pytest.mark.parametrize(("images", "verdict"), [(20, "inconclusive"), (400, "non-inferior")])
def test_the_same_calls_show_non_inferiority_only_on_enough_patients(evaluate, images, verdict):
    labels = np.arange(images) % 2
    study = evaluate(_table(dr=labels), _table(dr=labels * 0.9), "--against", "scores.csv")
    assert study["comparison"]["image"]["dr"]["sensitivity"]["verdict"] == verdict


def test_a_research_export_is_both_labels_and_scores(evaluate):
    table = _table(dr=[1, 0, 1, 0], quality_score=[0.9] * 4, dr_score=[0.9, 0.6, 0.4, 0.1])
    assert evaluate(table, table)["results"]["image"]["all"]["dr"]["auc"]["value"] == 0.75


def test_scores_are_matched_by_path_from_any_folder(evaluate):
    labels = "file,dr\nmon/1.jpg,1\ntue/1.jpg,0"
    study = evaluate(labels, "file,dr\nD:\\eyes\\tue\\1.jpg,0.1\n/mnt/mon/1.jpg,0.9\nwed/1.jpg,0.5")
    assert study["results"]["image"]["all"]["dr"]["auc"]["value"] == 1
    assert "0 rows for mon/1.jpg" in evaluate(labels, "file,dr\n1.jpg,0.9")  # it could be either


@pytest.mark.parametrize(
    ("labels", "scores", "words", "cause"),
    [
        (LABELS, SCORES.replace("e1", "z1"), [], "scores.csv: has 0 rows for e1.jpg"),
        (LABELS, f"{SCORES}e1.jpg,1,1,1,1", [], "scores.csv: has 2 rows for e1.jpg"),
        (LABELS, SCORES.replace("0.7", "7"), [], "d1.jpg has dr = 7.0; wanted a probability"),
        (
            LABELS,
            SCORES.replace("0.7", "high"),
            [],
            "scores.csv: the column 'dr' must hold numbers",
        ),
        (LABELS, "file,nevus\na1.jpg,1", [], "scores.csv: has no scores for ['dr', 'amd']"),
        (LABELS.replace("OD", "both"), SCORES, [], "labels.csv: a2.jpg has eye = 'both'"),
        (LABELS.replace("right,1", "right,2"), SCORES, [], "labels.csv: a1.jpg has dr = '2'"),
        (LABELS, SCORES, ["--by", "sex"], "labels.csv: no column 'sex'"),
        (LABELS, SCORES, ["--by", "eye:3"], "cannot cut eye at 3"),
        (LABELS, SCORES, ["--where", "gradable=9"], "no row has gradable = '9'"),
        (LABELS, SCORES, ["--threshold", "nevus=0.3"], "has no scores for nevus"),
        (LABELS, SCORES, ["--prevalence", "7.8"], "not between 0 and 1"),
        (LABELS, SCORES, ["--artefacts"], "needs a pack"),
    ],
)
def test_a_doubtful_call_is_refused(evaluate, labels, scores, words, cause):
    assert cause in evaluate(labels, scores, *words)


def test_a_study_can_be_sized_before_there_are_labels(cli):
    status, out, _ = cli("evaluate", "--expect", "0.85", "0.85", "--prevalence", "0.1")
    cases, patients = re.search(r"sensitivity.* (\d+) cases, or (\d+) patients", out).groups()
    assert (status, int(patients)) == (0, 10 * int(cases))
    assert 133 <= int(cases) <= 150  # the normal approximation, and an exact test needs a few more


def test_a_pack_gives_the_same_study_as_its_own_output_in_one_safe_page(
    cli, save, healthy, diseased, tmp_path
):
    for name, pixels in {
        "well": healthy,
        "ill": diseased,
        "<i>x": healthy,
        "dark": healthy * 0,
    }.items():
        save(pixels, f"{name}.png")
    (tmp_path / "broken.png").write_text("no picture")
    labels = tmp_path / "labels.csv"
    labels.write_text(
        "file,dr,site\nwell.png,0,<b>\nill.png,1,x\n<i>x.png,1,x\ndark.png,0,x\nbroken.png,1,x"
    )

    def study(*words):
        status, _, err = cli("evaluate", labels, "--out", tmp_path / "out", "--by", "site", *words)
        assert status == 0, err
        return json.loads((tmp_path / "out/evaluation.json").read_text())

    own = study("--artefacts", "--against", BUNDLED)
    assert own["counts"]["image"] == {"cases": 5, "ungradable": 2, "no_score": 2}
    assert own["results"]["image"]["gradable"]["dr"]["sensitivity"]["value"] == 0.5
    assert own["comparison"]["image"]["dr"]["auc"]["estimate"]["value"] == 0
    assert list(own["artefacts"]) == list(cameras.ARTEFACTS)
    assert own["artefacts"]["dust"]["specificity"]["change"]["value"] == 0

    page = (tmp_path / "out/evaluation.html").read_text()
    assert {source[:15] for source in re.findall(r'src="([^"]*)', page)} == {
        "data:image/png;",
        "data:image/jpeg",
    }
    assert "&lt;i&gt;x.png" in page
    assert not re.search("<[ib]>", page)

    shutil.copy(tmp_path / "out/scores.jsonl", tmp_path / "kept.jsonl")
    assert study("--scores", tmp_path / "kept.jsonl")["results"] == own["results"]
    (tmp_path / "kept.csv").write_text(cli("screen", tmp_path, "--format", "csv")[1])
    assert (
        study("--scores", tmp_path / "kept.csv")["results"]["image"]["all"]["dr"]
        == (own["results"]["image"]["all"]["dr"])
    )

    labels.write_text("file,dr\nwell.png,0\ngone.png,1")
    assert "1 files are missing" in cli("evaluate", labels, "--out", tmp_path / "out")[2]


@pytest.mark.parametrize("name", cameras.ARTEFACTS)
def test_an_artefact_changes_the_fundus_and_leaves_its_surround_black(name, diseased):
    changed = cameras.apply(diseased, [(name, 1)], np.random.default_rng(0))
    assert np.abs(changed.astype(int) - diseased).max() > 3
    assert not changed[diseased.max(axis=2) == 0].any()
