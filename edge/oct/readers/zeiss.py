"""Zeiss Cirrus raw exports (.img): bare bytes, whose protocol and eye are in the file's name."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from eyedge.errors import ImageError
from eyedge.oct.scan import Given, Scans, placed

_ROWS, _DEEP_UM, _WIDE_UM = 1024, 2000, 6000  # of every Cirrus cube
_COLUMNS = {200 * 200 * _ROWS: 200, 512 * 128 * _ROWS: 512}  # by the file's size


def read_img(path: Path, given: Given) -> Iterator[Scans]:
    if (columns := _COLUMNS.get(size := path.stat().st_size)) is None:
        raise ImageError(f"has {size:,} bytes, which is not a whole 200x200 or 512x128 Cirrus cube")
    count = size // (columns * _ROWS)
    if re.search(rf"(?i)(disc|macular)[ _]cube[ _]{columns}x{count}", path.name):
        scale = {"across_um": _WIDE_UM / columns, "between_um": _WIDE_UM / count}
        given = replace(given, depth_um=_DEEP_UM / _ROWS, **scale)  # type: ignore[arg-type]
    sides = set(re.findall(r"(?<=_)O[DS](?=[_.])", path.name))
    eye = given.eye_of(sides.pop() if len(sides) == 1 else "")
    volume = np.fromfile(path, np.uint8).reshape(count, _ROWS, columns)
    pictures = [np.ascontiguousarray(stored[::-1, ::-1]) for stored in volume]
    depth = given.millimetres("depth_um")
    yield Scans(eye, placed(pictures, replace(given, pattern="raster"), eye, depth))
