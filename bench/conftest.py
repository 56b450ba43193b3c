import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from eyedge.imaging import SAMPLE, find_images, load_view

TIMINGS = pytest.StashKey[dict]()


def pytest_addoption(parser):
    parser.addoption("--photographs", type=Path, help="a folder of 12 MP fundus JPEGs")
    parser.addoption(
        "--checkpoint", type=Path, help="the bundled detector's state dict, for PyTorch"
    )


def pytest_configure(config):
    config.stash[TIMINGS] = defaultdict(lambda: defaultdict(list))


@pytest.fixture(scope="session")
def photographs(request, tmp_path_factory):
    """JPEG files by size. With no folder given, the sample is enlarged to stand in for one."""
    scratch = tmp_path_factory.mktemp("photographs")
    if folder := request.config.getoption("--photographs"):
        large = find_images(folder)
    else:
        frame = np.pad(Image.open(SAMPLE).resize((3400, 3400)), ((0, 0), (444, 444), (0, 0)))
        Image.fromarray(frame[276:-276]).save(scratch / "large.jpg", quality=90)
        large = [scratch / "large.jpg"]
    small = [scratch / f"{index}.jpg" for index in range(len(large))]
    for source, copy in zip(large, small, strict=True):
        image = Image.fromarray(load_view(source, 512).pixels)
        image.thumbnail((512, 512))
        image.save(copy, quality=90)
    return {"12 MP": large, "512 px": small}


@pytest.fixture
def timings(request):
    """Seconds per image, by size and then pipeline, pooled over the laps."""
    return request.config.stash[TIMINGS]


def pytest_terminal_summary(terminalreporter, config):
    for size, pipelines in config.stash[TIMINGS].items():
        medians = {name: statistics.median(seconds) for name, seconds in pipelines.items()}
        terminalreporter.section(f"{size} JPEG, file to result: median over all laps")
        for name, median in medians.items():
            ratio = f"{median / medians['eyedge']:5.2f}x" if "eyedge" in medians else ""
            terminalreporter.line(f"{name:40} {median * 1000:7.1f} ms  {ratio}")
