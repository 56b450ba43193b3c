import json
import time

import msgspec
import numpy as np
import pytest

from eyedge.evaluation.speed import hardware
from eyedge.evaluation.speed.record import Readings, Run, Spread, Window
from eyedge.pack import BUNDLED
from eyedge.stages import stage, timed

QUICK = ["--backend", "onnxruntime", "--precision", "fp32", "--runs", 3]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    from eyedge.cli import main

    folder = tmp_path_factory.mktemp("bench")
    assert main(["bench", *map(str, QUICK), "--sustain", "0.01", "--report", str(folder)]) == 0
    return folder


def changed(saved, tmp_path, edit):
    run = Run.read(saved)
    edit(run.trials[0])
    (file := tmp_path / "after.json").write_bytes(msgspec.json.encode(run))
    return file


def test_a_run_has_every_figure(saved):
    [trial] = (run := Run.read(saved)).trials
    assert {"CPU", "Cores", "onnxruntime"} <= run.hardware.keys()
    assert (trial.error, trial.tolerance_used <= 1) == (None, True)
    assert min(trial.cold_start_s, trial.warm_start_s, trial.peak_mb) > 0
    large, small, frame = trial.workloads
    assert list(trial.per_second) == [large.name, small.name, frame.name]
    assert list(large.stages) == ["decode", "locate", "resize", "networks", "rest"]
    assert list(large.floors_ms) == ["decode", "resize", "networks"]
    assert "decode" not in frame.stages
    for workload in trial.workloads:
        assert workload.stages["networks"].p50 < workload.total.p50 <= workload.total.p99
    assert len(trial.sustained) == 30
    page = (saved / "report.html").read_text()
    assert page.count('src="data:image') == 4
    assert "no budget was missed" in page


def test_two_runs_compare(cli, saved, tmp_path):
    def halve(trial):
        trial.workloads[0].total.p50 /= 2

    status, out, _ = cli("bench", "--compare", saved, changed(saved, tmp_path, halve))
    changes = {line.split()[-1] for line in out.splitlines() if "12 MP JPEG: p50" in line}
    assert (status, changes) == (0, {"-50%"})


@pytest.mark.parametrize(
    ("budget", "status"),
    [("--budget-ms 0.01", 1), ("--budget-mb 1", 1), ("--budget-ms 1e6 --budget-mb 1e6", 0)],
)
def test_a_missed_budget_fails(cli, saved, budget, status):
    got, out, _ = cli("bench", "--compare", saved, saved, *budget.split())
    assert (got, "over the budget" in out) == (status, bool(status))


def test_lost_parity_fails(cli, edited_pack, save, healthy, tmp_path):
    def mislead(manifest, folder):
        manifest["golden"][0]["logits"]["detector"][0] += 3

    pack, report = edited_pack(mislead), tmp_path / "report"
    status, out, _ = cli(
        "bench", save(healthy, "a.jpg"), "--pack", pack, "--report", report, *QUICK
    )
    assert status == 1
    assert "FAILED onnxruntime fp32: onnxruntime failed the golden check" in out
    assert "failed the golden check" in (report / "report.html").read_text()


def test_an_oct_pack_is_timed(cli, tmp_path):
    words = ["--pack", BUNDLED.with_name("oct"), "--warm-only", "--report", tmp_path, *QUICK]
    assert cli("bench", *words)[0] == 0
    [trial] = json.loads((tmp_path / "report.json").read_text())["trials"]
    assert (trial["cold_start_s"], list(trial["per_second"])) == (None, ["B-scan"])


def test_what_cannot_be_timed_is_named(cli, save, tmp_path):
    black = save(np.zeros((300, 300, 3), np.uint8), "black.png")
    status, _, err = cli("bench", black, "--report", tmp_path / "report")
    assert (status, "black.png: shows no fundus" in err) == (2, True)
    status, _, err = cli("bench", "--compare", black, black)
    assert (status, "black.png: not a run" in err) == (2, True)


@pytest.mark.parametrize(("last_ms", "verdict"), [(10, "held steady"), (14, "throttling")])
def test_throttling_shows(saved, last_ms, verdict):
    from eyedge.evaluation.speed.tables import tables

    run, times = Run.read(saved), np.linspace(10, last_ms, 30)
    run.trials[0].sustained = [Window(1, 9, Spread(ms, ms, ms), Readings()) for ms in times]
    assert verdict in tables(run)[-1].title


@pytest.mark.parametrize(
    ("rails", "watts"),
    [
        ({"VDD_IN": 1500, "VDD_CPU_GPU_CV": 600, "VDD_SOC": 400}, 7.5),
        ({"VDD_GPU_SOC": 1000, "VDD_CPU_CV": 600, "VIN_SYS_5V0": 400}, 10),
        ({"VDD_CPU_CV": 600}, None),
    ],
)
def test_a_jetsons_sensors_are_read(monkeypatch, tmp_path, rails, watts):
    files = {
        "proc/device-tree/model": "NVIDIA Jetson Orin\0",
        "sys/class/thermal/thermal_zone0/temp": 48500,
        "sys/class/thermal/thermal_zone1/temp": 61250,
        "sys/class/thermal/thermal_zone2/temp": "",
        "sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq": 1510400,
        "sys/class/devfreq/17000000.gpu/cur_freq": 624750000,
    }
    monitor = "sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon1"
    for n, (name, milliamperes) in enumerate(rails.items(), 1):
        parts = {f"in{n}_label": name, f"in{n}_input": 5000, f"curr{n}_input": milliamperes}
        files |= {f"{monitor}/{part}": value for part, value in parts.items()}
    for name, value in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    monkeypatch.setattr(hardware, "ROOT", tmp_path)
    with hardware.Sensors().averaging() as readings:
        pass
    assert readings == Readings(61.25, 1510.4, 624.75, watts)
    assert hardware.describe()["Board"] == "NVIDIA Jetson Orin"


def test_a_stage_within_another_counts_once(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", iter([0, 1, 3, 7, 15, 31]).__next__)
    with timed() as seconds, stage("networks"), stage("resize"):
        pass
    monkeypatch.undo()
    assert seconds == {"rest": 1 + 16, "networks": 2 + 8, "resize": 4}
