"""Inputs, and the table of ratios. Pipelines take turns in laps, so that they share any drift."""

import itertools
import statistics
from collections import defaultdict
from pathlib import Path

import pytest
from PIL import Image

from eyedge.evaluation.speed import hardware
from eyedge.evaluation.speed.inputs import LARGE, SMALL, stand_ins
from eyedge.imaging import find_images

TIMINGS = pytest.StashKey[dict]()


def pytest_addoption(parser):
    add = parser.addoption
    add("--photographs", type=Path, help="a folder of 12 MP fundus JPEGs")
    add("--small", type=Path, help="a folder of fundus pictures, to be saved as 512 px JPEGs")
    add("--five-cnns", type=Path, help="the folder that `python -m bench.five_cnns` made")


def pytest_configure(config):
    config.stash[TIMINGS] = defaultdict(lambda: defaultdict(list))


@pytest.fixture(scope="session")
def photographs(request, tmp_path_factory):
    """JPEG files by size. Where no folder is given, the sample stands in."""
    scratch = tmp_path_factory.mktemp("photographs")
    files = {name: list(map(Path, each)) for name, each in stand_ins(scratch).items()}
    if folder := request.config.getoption("--photographs"):
        files[LARGE] = find_images(folder)
    if folder := request.config.getoption("--small"):
        files[SMALL] = []
        for index, source in enumerate(find_images(folder)[:1000]):
            with Image.open(source) as image:
                image.thumbnail((512, 512))
                image.save(copy := scratch / f"{index}.jpg", quality=90)
            files[SMALL].append(copy)
    return files


@pytest.fixture
def timings(request):
    """Seconds, by work and then pipeline, pooled over the laps."""
    return request.config.stash[TIMINGS]


@pytest.fixture
def race(timings, benchmark):
    """Time one lap of `run` over `inputs`, from where the last stopped. Returns its last result."""

    def race(work, name, run, inputs, lap, rounds, warm_up=2):
        start = lap * (rounds + warm_up)
        upcoming = itertools.islice(itertools.cycle(inputs), start, None)
        benchmark.group = work
        result = benchmark.pedantic(
            lambda: run(next(upcoming)), rounds=rounds, warmup_rounds=warm_up
        )
        timings[work][name] += benchmark.stats.stats.data
        return result

    return race


def pytest_terminal_summary(terminalreporter, config):
    for work, pipelines in config.stash[TIMINGS].items():
        medians = {name: statistics.median(seconds) for name, seconds in pipelines.items()}
        terminalreporter.section(f"{work}: median over all laps, and ratio to the first")
        for name, median in medians.items():
            ratio = median / next(iter(medians.values()))
            terminalreporter.line(f"{name:56}{median * 1000:9.1f} ms{ratio:7.2f}x")
    for name, fact in hardware.describe().items():
        terminalreporter.line(f"{name}: {fact}")
