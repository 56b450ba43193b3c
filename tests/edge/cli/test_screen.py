import contextlib
import csv
import io
import json
import os
import pty
import re
import subprocess
import sys

import pytest

from eyedge.imaging import SAMPLE

EYEDGE = [sys.executable, "-m", "eyedge"]


@pytest.fixture
def visit(tmp_path, monkeypatch, healthy, diseased, save):
    """A camera's folder, with the clutter that those have."""
    monkeypatch.chdir(tmp_path)
    save(healthy, "day/a.JPG")
    (tmp_path / "day/b.jpg").write_bytes(SAMPLE.read_bytes()[:50_000])
    save(diseased, "day/眼/c.png")
    for clutter in ("._a.JPG", "Thumbs.db", "labels.csv"):
        (tmp_path / "day" / clutter).write_text("clutter")
    (tmp_path / "day/loop").symlink_to(tmp_path / "day")
    return "day"


def test_jsonl_has_one_line_per_photograph_and_goes_on_after_an_error(cli, visit):
    status, out, _ = cli("screen", visit, "--format", "jsonl", "absent.jpg")
    lines = [json.loads(line) for line in out.splitlines()]
    assert status == 1
    assert [(line["file"], line["decision"]) for line in lines] == [
        ("day/a.JPG", "no_referral"),
        ("day/b.jpg", "error"),
        ("day/眼/c.png", "refer"),
        ("absent.jpg", "error"),
    ]
    assert "day/b.jpg: damaged or cut short" in lines[1]["error"]
    assert "No such file" in lines[3]["error"]
    for line in lines:
        assert {"error", "findings", "not_screened", "pack", "backend", "precision"} < line.keys()
        assert line["quality"].keys() == {"score", "gradable", "reasons", "sharpness"}
    assert {"probability", "threshold", "positive"} < lines[2]["findings"]["dr"].keys()


def test_csv_leaves_an_unscreened_finding_empty_not_negative(cli, visit):
    rows = list(csv.DictReader(io.StringIO(cli("screen", visit, "--format", "csv")[1])))
    assert [row["dr_positive"] for row in rows] == ["0", "", "1"]
    assert float(rows[2]["dr_probability"]) > 0.5


def test_the_table_says_why_and_what_was_not_screened_for(cli, visit):
    _, healthy, damaged, referred, *footer = cli("screen", visit)[1].splitlines()
    assert "no referral" in healthy
    assert "cut short" in damaged
    assert re.search(r"refer .* dr [01]\.\d\d", referred)
    assert "in int8" in footer[1]
    assert footer[-1].startswith("Not screened for: nevus")


def test_file_names_stay_text(cli):
    out = cli("screen", "=1+1.jpg", "--format", "csv")[1]
    row = next(csv.DictReader(io.StringIO(out)))
    assert row["file"] == "'=1+1.jpg"
    assert row["error"].startswith("'=")
    assert r"a\x1b[2J\n\udcff.jpg" in cli("screen", "a\x1b[2J\n\udcff.jpg")[1]


def test_an_empty_folder_is_not_a_success(cli, tmp_path):
    status, out, _ = cli("screen", tmp_path)
    assert status == 1
    assert "no photographs" in out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "PATH"),
        ([""], "PATH is empty"),
        ([SAMPLE, "--precision", "int4"], "invalid choice"),
        ([SAMPLE, "--pack", "nowhere"], "nowhere: No such file"),
    ],
)
def test_a_wrong_call_exits_2_and_writes_no_result(cli, words, cause):
    status, out, err = cli("screen", *words)
    assert (status, out) == (2, "")
    assert cause in err


def test_a_long_run_shows_progress_on_a_terminal_and_keeps_stdout_clean():
    terminal, stderr = pty.openpty()
    command = [*EYEDGE, "screen", "--format", "jsonl", *[SAMPLE] * 12]
    environment = {**os.environ, "TQDM_NCOLS": "80", "TQDM_NROWS": "24"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, env=environment) as child:
        os.close(stderr)
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(terminal, 4096):
                shown += chunk
        lines = child.stdout.readlines()
    os.close(terminal)
    assert child.returncode == 0
    assert [json.loads(line)["decision"] for line in lines] == ["no_referral"] * 12
    assert b"/12" in shown


def test_a_closed_pipe_ends_quietly():
    command = [*EYEDGE, "screen", *[SAMPLE] * 30]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.close()
        assert b"Error" not in child.stderr.read()
    assert child.returncode == 141


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "eyedge", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "screen" in done.stdout
    assert "numpy" not in done.stderr
