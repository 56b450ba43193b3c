"""`eyedge live`."""

import json
import os
import pty
import signal
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import cv2
import pytest

from eyedge.imaging import SAMPLE

LIVE = [sys.executable, "-m", "eyedge", "live"]


def test_a_video_gives_events_chosen_frames_heat_maps_and_a_video(cli, video, screener, tmp_path):
    outputs = "--out", tmp_path / "out", "--video", tmp_path / "seen.mp4"
    status, out, err = cli("live", video, "--fast", "--format", "jsonl", *outputs)
    assert (status, err) == (0, "")
    events = [json.loads(line) for line in out.splitlines()]
    assert events[-1] == {"event": "end", "frames": 330, "dropped": 0, "results": 2}
    for event in events:
        if event["event"] in ("frame", "result"):
            assert datetime.fromisoformat(event["captured_at"]).tzinfo
            assert min(event["frame_id"], event["latency_ms"]) >= 0
    healthy, diseased = (event for event in events if event["event"] == "result")
    assert (healthy["decision"], healthy["heatmaps"]) == ("no_referral", {})
    assert "nevus" in healthy["not_screened"]
    assert len(diseased["saved_frames"]) == len(diseased["frames"]) > 1
    assert screener.screen(diseased["saved_frames"][0]).decision == diseased["decision"] == "refer"
    assert (
        json.loads(Path(diseased["heatmaps"]["dr"]).with_name("result.json").read_text())
        == diseased
    )
    assert cv2.VideoCapture(str(tmp_path / "seen.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 330


def test_the_demo_coaches_and_decides(cli):
    status, out, _ = cli("live", "--demo", "--fast")
    assert status == 0
    order = ["aim through the pupil", "Good: hold still", " NO REFERRAL: ", " REFER: dr "]
    assert sorted(order, key=out.index) == order


def test_on_a_terminal_the_status_is_redrawn_and_enter_captures():
    ours, theirs = pty.openpty()
    command = [*LIVE, "--demo", SAMPLE, "--manual"]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs) as process:
        os.close(theirs)
        screen = b""
        while b"] Good: hold still" not in screen:
            screen += os.read(ours, 4096)
        os.write(ours, b"\n")
        while b"  frames " not in screen:
            screen += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
    os.close(ours)
    assert process.returncode == 0
    assert screen.count(b"\r[") > 5


def test_a_watcher_stops_cleanly_on_sigterm_and_resumes_where_it_was(cli, tmp_path):
    (tmp_path / "a.jpg").write_bytes(SAMPLE.read_bytes())
    with subprocess.Popen(
        [*LIVE, tmp_path, "--format", "jsonl"], stdout=subprocess.PIPE
    ) as process:
        assert json.loads(process.stdout.readline())["file"] == str(tmp_path / "a.jpg")
        process.terminate()
        assert json.loads(process.stdout.readline())["event"] == "end"
    assert process.returncode == 0
    assert "Results: 0." in cli("live", tmp_path, "--fast")[1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "give a SOURCE"),
        ([".", "--out", "results"], "lies within the source"),
        (["--demo", "--video", "kept.mp4"], "File exists"),
        (["--demo", "--video", "a.gif"], "must end in"),
        (["--demo", "kept.mp4"], "kept.mp4: not a JPEG"),
        (["0", "--size", "large"], "not a size"),
    ],
)
def test_a_wrong_call_is_explained(cli, tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kept.mp4").write_text("kept")
    status, _, err = cli("live", *words)
    assert (status, cause in err) == (2, True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["kept"]
