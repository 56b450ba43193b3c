"""Measure the live loop on simulated clips of a labelled set's photographs.

python -m bench.live agreement LABELS.csv --split test --clips 100
python -m bench.live replay LABELS.csv --split test --minutes 30 [--fast]
"""

import argparse
import itertools
import os
import tempfile
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from eyedge import Live, Screener
from eyedge.capture import Captured, Seen
from eyedge.capture.cameras import Replay, VideoFile
from eyedge.capture.simulator import between_eyes, handheld_clip
from eyedge.evaluation.labels import LabelledSet

FULL_HD = (1920, 1080)


def agreement(screener, files, arguments):
    """Each clip's first result, and its first gradable frame's, against the clean still's.

    A clip in which no retina is seen gets no result, which counts as a retake.
    """
    pairs, first_agrees, counts = Counter(), 0, Counter()
    for seed, file in enumerate(files[: arguments.clips]):
        still, first, decisions = screener.screen(file).decision, None, []
        camera = Replay(lambda file=file, seed=seed: handheld_clip(file, seed))
        with Live(camera, screener, fast=True) as live:
            for event in live:
                if isinstance(event, Seen) and event.quality.gradable and first is None:
                    first = screener.screen(event.frame.pixels).decision
                elif isinstance(event, Captured):
                    decisions.append(event.result.decision)
        pairs[still, decisions[0] if decisions else "retake"] += 1
        counts[len(decisions)] += 1
        first_agrees += (first or "retake") == still
    agree = sum(count for (still, live), count in pairs.items() if still == live)
    print(f"Of {pairs.total()}, live agrees on {agree}; the first gradable frame on {first_agrees}")
    print(f"(still, live): {dict(pairs)}\nresults a clip: {dict(counts)}")


class Looped(VideoFile):
    """Plays a file over and over, for some minutes of its own time."""

    def __init__(self, path, minutes):
        super().__init__(path)
        self._ticks = iter(range(round(minutes * 60 * 30)))

    def read(self):
        if (tick := next(self._ticks, None)) is None:
            return None
        if (read := super().read()) is None:
            self._capture.set(cv2.CAP_PROP_POS_FRAMES, 0)
            read = super().read()
        return read[0], tick / 30


def replay(screener, files, arguments):
    """A 1080p video file at 30 frames/s through the real loop, reported in six parts."""
    gate, costs = screener.gate, []

    def timed_gate(pixels):
        start = time.perf_counter()
        graded = gate(pixels)
        if graded[0].shows_retina:
            costs.append(1000 * (time.perf_counter() - start))
        return graded

    screener.gate = timed_gate
    with tempfile.TemporaryDirectory() as scratch:
        camera = Looped(_record(files[:8], Path(scratch, "eyes.mp4")), arguments.minutes)
        print("minute  resident MB  gate p50, p99  frame p50, p99  results  p99  max  dropped")
        frames, results, part = [], [], round(arguments.minutes * 300)
        with Live(camera, screener, fast=arguments.fast) as live:
            due = part - 1
            for event in live:
                if isinstance(event, Captured):
                    results.append(event.latency_ms)
                elif isinstance(event, Seen):
                    frames.append(event.latency_ms)
                    if event.frame.id >= due:
                        _report(event, costs, frames, results)
                        due += part


def _report(seen, costs, frames, results):
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    figures = [
        seen.frame.seconds / 60,
        pages * os.sysconf("SC_PAGE_SIZE") / 1e6,
        *np.percentile(costs, [50, 99]),
        *np.percentile(frames, [50, 99]),
        len(results),
        *np.percentile(results or [np.nan], [99, 100]),
        seen.dropped,
    ]
    print(*(f"{figure:7.1f}" for figure in figures), flush=True)
    for series in (costs, frames, results):
        series.clear()


def _record(files, path):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 30, FULL_HD)
    for seed, file in enumerate(files):
        for frame in itertools.chain(
            handheld_clip(file, seed, FULL_HD), between_eyes(seed, FULL_HD)
        ):
            writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
    writer.release()
    return path


def main():
    measures = {"agreement": agreement, "replay": replay}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--split")
    parser.add_argument("--pack")
    parser.add_argument("--clips", type=int, default=100)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--fast", action="store_true")
    arguments = parser.parse_args()
    files = LabelledSet.read(arguments.labels, arguments.split).files
    with Screener(arguments.pack) as screener:
        measures[arguments.measure](
            screener, np.random.default_rng(0).permutation(files), arguments
        )


if __name__ == "__main__":
    main()
