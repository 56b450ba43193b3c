import cv2
import numpy as np
import pytest

from eyedge.capture import Captured, Live, Policy
from eyedge.capture.cameras import Replay
from eyedge.capture.simulator import Shot, between_eyes, handheld_clip, render
from eyedge.imaging import SAMPLE, load_view

SIZE = (800, 600)


@pytest.fixture(scope="session")
def eyes(diseased):
    """A healthy left eye, and a right eye with lesions."""
    return {"healthy": load_view(SAMPLE, 512).pixels.copy(), "diseased": diseased[:, ::-1].copy()}


@pytest.fixture(scope="session")
def hold(eyes):
    """Frames of a camera held still on an eye for some seconds, with any of a `Shot`'s faults."""
    made = {}

    def hold(eye, seconds, **faults):
        if (key := (eye, *faults.items())) not in made:
            rng = np.random.default_rng(0)
            shots = (
                Shot(**{"centre": (400 + n, 300), "diameter": 540, "noise": 1.5} | faults)
                for n in (0, 1, 2, 3, 2, 1)
            )
            made[key] = [render(eyes[eye], shot, SIZE, rng) for shot in shots]
        return [made[key][n % 6] for n in range(round(30 * seconds))]

    return hold


def away(seconds):
    return list(between_eyes(size=SIZE, seconds=seconds))


@pytest.fixture(scope="session")
def play(screener):
    """Every event of a list of frames. `at` maps a frame's id to a method of `Live` to call."""

    def play(frames, at=None, **policy):
        events = []
        with Live(Replay(lambda: frames), screener, Policy(**policy), fast=True) as live:
            for event in live:
                events.append(event)
                if hasattr(event, "state") and hasattr(event, "frame"):
                    (at or {}).get(event.frame.id, lambda live: None)(live)
        return events

    return play


def results(events):
    return [event for event in events if isinstance(event, Captured)]


def decisions(events):
    return [event.result.decision for event in results(events)]


def write_video(path, frames):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 30, SIZE)
    for frame in frames:
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
    writer.release()
    return path


@pytest.fixture(scope="session")
def video(tmp_path_factory, eyes):
    """A file of 11 seconds: a handheld look at the healthy eye, then at the diseased one."""
    healthy, diseased = (handheld_clip(eyes[name], 1, SIZE, 5) for name in eyes)
    frames = [*healthy, *away(1), *diseased]
    return write_video(tmp_path_factory.mktemp("video") / "two eyes.avi", frames)
