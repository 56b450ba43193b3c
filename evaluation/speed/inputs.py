"""What is timed: the user's photographs, or stand-ins made from the sample."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from eyedge.errors import ImageError
from eyedge.imaging import SAMPLE, Pixels, find_images, load_view
from eyedge.pack import Pack

Inputs = dict[str, list[str]]
"""The files of each workload. An `.npy` file is a frame that is already in memory."""

LARGE, SMALL, FRAME = "12 MP JPEG", "512 px JPEG", "1080p frame"


def choose(pack: Pack, paths: Sequence[Path], scratch: Path) -> Inputs:
    """The workloads for a pack. Any stand-ins are written to `scratch`."""
    if pack.manifest.segmenter:
        if paths:
            raise ImageError(f"{pack.source}: an OCT pack is timed on its own golden scans")
        return {"B-scan": [str(pack.folder / case.file) for case in pack.manifest.golden]}
    if not paths:
        return stand_ins(scratch)
    files = [file for path in paths for file in (path.is_dir() and find_images(path)) or [path]]
    for file in files:
        if load_view(file, pack.manifest.side) is None:
            raise ImageError(f"{file}: shows no fundus, so no network would run on it")
    return {"photographs": [str(file.absolute()) for file in files]}


def stand_ins(folder: Path) -> Inputs:
    """The sample photograph as a table-top camera, a data set and a video camera would give it."""
    large, small, frame = folder / "large.jpg", folder / "small.jpg", folder / "frame.npy"
    with Image.open(SAMPLE) as sample:
        Image.fromarray(framed(sample, 3400, 4288, 2848)).save(large, quality=90)
        Image.fromarray(framed(sample, 512, 512, 512)).save(small, quality=90)
        np.save(frame, framed(sample, 1040, 1920, 1080))
    return {LARGE: [str(large)], SMALL: [str(small)], FRAME: [str(frame)]}


def framed(fundus: Image.Image, across: int, width: int, height: int) -> Pixels:
    """A fundus of that size in the middle of a black frame, which may cut it."""
    frame = Image.new("RGB", (width, height))
    resized = fundus.resize((across, round(across * fundus.height / fundus.width)))
    frame.paste(resized, ((width - resized.width) // 2, (height - resized.height) // 2))
    return np.asarray(frame)
