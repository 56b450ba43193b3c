"""A long run that is stopped, or has nowhere to write."""

import csv
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from eyedge.imaging import SAMPLE
from eyedge.pack import BUNDLED, Pack
from tests.edge.disks import no_room

SCREEN = [sys.executable, "-m", "eyedge", "screen"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(12):
        (tmp_path / f"in/={number:02}é.jpg").symlink_to(SAMPLE)
    return tmp_path / "in"


@pytest.mark.parametrize("name", ["out.jsonl", "out.CSV"])
def test_a_resumed_run_ends_as_an_unbroken_one_would(cli, folder, tmp_path, monkeypatch, name):
    monkeypatch.chdir(folder)
    out = tmp_path / name
    assert cli("screen", ".", "--out", out)[:2] == (0, "")
    whole = out.read_bytes()
    assert "exists" in cli("screen", ".", "--out", out)[2]
    for cut in (0, 20, len(whole) // 2, len(whole)):
        out.write_bytes(whole[:cut])
        assert cli("screen", ".", "--out", out, "--resume")[0] == 0
        assert out.read_bytes() == whole


def _rows(out):
    lines = out.read_text().splitlines()
    return list(csv.DictReader(lines) if out.suffix == ".csv" else map(json.loads, lines))


@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_resuming_screens_again_what_failed_or_changed_and_nothing_else(
    cli, tmp_path, monkeypatch, save, healthy, diseased, kind
):
    monkeypatch.chdir(tmp_path)
    for name in ("=same", "replaced", "removed", "other"):
        save(healthy, f"{name}.bmp")
    inputs, out = ["=same.bmp", "replaced.bmp", "removed.bmp", "late.bmp"], Path(f"out.{kind}")
    options = "--out", out, "--resume", "--backend", "onnxruntime", "--precision", "fp32"
    assert cli("screen", *inputs, "other.bmp", *options)[0] == 1
    out.write_text(out.read_text().replace("fp32", "kept"))
    before = Path("replaced.bmp").stat()
    os.utime(save(diseased, "replaced.bmp"), ns=(before.st_atime_ns, before.st_mtime_ns))
    os.utime("=same.bmp", (0, 0))
    Path("removed.bmp").rename("late.bmp")
    assert cli("screen", *inputs, "=same.bmp", *options)[0] == 1
    assert [(r["file"].lstrip("'"), r["decision"], r["precision"]) for r in _rows(out)] == [
        ("=same.bmp", "no_referral", "kept"),
        ("other.bmp", "no_referral", "kept"),
        ("=same.bmp", "no_referral", "fp32"),
        ("replaced.bmp", "refer", "fp32"),
        ("removed.bmp", "error", "fp32"),
        ("late.bmp", "no_referral", "fp32"),
    ]


@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_a_result_with_no_hash_is_screened_again(cli, tmp_path, save, healthy, diseased, kind):
    file, out = save(healthy, "a.bmp"), tmp_path / f"out.{kind}"
    options = "--format", kind, "--backend", "onnxruntime", "--precision", "fp32"
    out.write_text(cli("screen", SAMPLE, file, *options)[1])
    save(diseased, "a.bmp")
    assert cli("screen", file, *options, "--out", out, "--resume")[0] == 0
    assert [(row["file"], row["decision"], row.get("sha256", "")) for row in _rows(out)] == [
        (str(SAMPLE), "no_referral", ""),
        (str(file), "refer", hashlib.sha256(file.read_bytes()).hexdigest()),
    ]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.jsonl", '{"file": "a", "decision": "refer", "pack": "other 1"}\n', "other 1"),
        ("a.jsonl", "my notes\n", "cannot resume"),
        ("a.jsonl", "my notes", "cannot resume"),
        ("a.csv", "file,dr\na.jpg,1\n", "cannot resume"),
        ("a.csv", "file,dr", "cannot resume"),
        ("a.csv", "file,decision,notes\n", "columns"),
    ],
)
def test_what_is_not_this_runs_file_is_left_alone(cli, tmp_path, name, text, cause):
    (out := tmp_path / name).write_text(text)
    status, _, err = cli("screen", SAMPLE, "--out", out, "--resume")
    assert (status, cause in err, out.read_text()) == (2, True, text)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_whole_lines_and_no_scratch_files(folder, tmp_path, monkeypatch, number):
    pack, out = shutil.make_archive(tmp_path / "pack", "zip", BUNDLED), tmp_path / "out.jsonl"
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    command = [*SCREEN, *[folder] * 200, "--pack", pack, "--out", out]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as child:
        while not (out.exists() and out.stat().st_size) and child.poll() is None:
            time.sleep(0.02)
        child.send_signal(number)
        assert (child.communicate(timeout=30)[1], child.returncode) == (b"", 128 + number)
    assert out.read_text().endswith("}\n")
    assert not list(scratch.glob("eyedge-*"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_is_named():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run([*SCREEN, SAMPLE], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr == "eyedge screen: [Errno 28] No space left on device\n"


def test_what_cannot_be_written_is_named_and_earlier_results_stay(cli, tmp_path):
    out, new, discs = tmp_path / "out.jsonl", tmp_path / "new.csv", tmp_path / "discs"
    words = "screen", SAMPLE, "--backend", "onnxruntime", "--precision", "fp32"
    out.write_text(json.dumps({"file": "a", "decision": "refer", "pack": Pack(None).label}) + "\n")
    before = out.read_bytes()
    for options in (("--out", out, "--resume"), ("--out", new), ("--discs", discs)):
        with no_room():
            status, _, err = cli(*words, *options)
        assert (status, err) == (2, f"eyedge screen: {options[1]}: File too large\n")
    assert (out.read_bytes(), list(discs.iterdir())) == (before, [])
