import json

import dask
import pytest
from distributed import LocalCluster

from tests.train.conftest import TINY


@pytest.fixture(scope="module")
def cluster():
    """The address of a Dask scheduler on the loopback interface."""
    where = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),  # it reads others' frames
        LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **where) as running,
    ):
        yield running.scheduler_address


@pytest.fixture
def sweep(cli, recipe, eyes, backbone, tmp_path):
    def sweep(*words, out="sweep", **changes):
        tables = {
            "data": {"labels": eyes},
            "finding": "spots",
            "sizes": [2, 20],
            "repeats": 2,
            "by": ["sex"],
            "frozen": [backbone | {"name": "random", "classifiers": ["logistic", "neighbours"]}],
            "tuned": [
                TINY | {"name": "tuned", "rate": 1e-2, "batch": 8, "epochs": [1, 6], "repeats": 1}
            ],
        }
        status, _, err = cli("sweep", recipe(**tables | changes), "--out", tmp_path / out, *words)
        return err if status else json.loads((tmp_path / out / "sweep.json").read_text())["curves"]

    return sweep


def test_a_sweep_is_cached_and_a_dask_cluster_extends_it(sweep, cluster, tmp_path, caplog):
    first = sweep("--workers", 1)
    assert list(first) == [
        "random, logistic",
        "random, neighbours",
        "tuned, 1 epochs",
        "tuned, 6 epochs",
    ]
    for curve in ("random, logistic", "tuned, 6 epochs"):
        point = first[curve][-1]
        assert 0.9 < point["auc"]["value"] == pytest.approx(sum(point["runs"]) / len(point["runs"]))
        assert list(point["subgroups"]) == ["sex: f", "sex: m"]
    assert "data:image/png" in (tmp_path / "sweep/sweep.html").read_text()

    lost = sorted((tmp_path / "sweep/cells").iterdir())[:2]
    for cell in lost:
        cell.unlink()
    second = sweep("--cluster", cluster, sizes=[2, 20, 1000])
    assert "8 of 18 cells to run" in caplog.text
    assert second["random, logistic"][:2] == first["random, logistic"]
    assert second["random, logistic"][2]["size"] == 51  # all there are


def test_runs_on_a_finding_that_cannot_be_seen_differ_and_do_not_clear_chance(sweep, cluster):
    curves = sweep("--cluster", cluster, finding="chance", tuned=[], repeats=5)
    point = curves["random, logistic"][0]
    assert len(set(point["runs"])) > 1
    assert point["auc"]["low"] < min(0.5, *point["runs"])
    assert point["auc"]["high"] > max(0.5, *point["runs"])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"by": ["age"]}, "no column 'age'"),
        ({"frozen": [], "tuned": []}, "needs a [[frozen]] or a [[tuned]] table"),
        ({"frozen": [TINY | {"name": "x"}]}, "need `pretrained = true`, or a `start`"),
    ],
)
def test_a_faulty_recipe_is_refused(sweep, changes, cause):
    assert cause in sweep(**changes)
