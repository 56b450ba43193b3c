"""Topcon .fda files: a list of named chunks.

OCT-Converter reads them too, but not with NumPy 2.3 or later, and it needs OpenCV's windowing
build, which cannot be installed beside the headless one.
"""

import io
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from eyedge.errors import ImageError
from eyedge.oct.feed import Grey
from eyedge.oct.scan import Array, Given, Scans, check_count, placed

_CUBE = 2  # the scan mode
_BOUNDARIES = {b"MULTILAYERS_1": "ilm", b"MULTILAYERS_2": "rnfl", b"MULTILAYERS_7": "bm"}
_SCALE_AT = {"@PARAM_SCAN_04": 12, "@PARAM_SCAN_02": 21}
_Chunks = dict[str, list[bytes]]


def read_fda(path: Path, given: Given) -> Iterator[Scans]:
    chunks = _chunks(path)
    if not chunks["@IMG_JPEG"]:
        raise ImageError("has no B-scans")
    images = io.BytesIO(chunks["@IMG_JPEG"][0])
    mode, columns, rows, count = struct.unpack("<B8x3I4x", images.read(25))
    check_count(count, rows, columns)
    for name in filter(chunks.get, _SCALE_AT):
        wide, high, depth_um = struct.unpack_from("<3d", chunks[name][0], _SCALE_AT[name])
        given = replace(given, depth_um=depth_um)
        if mode == _CUBE:
            across, between = 1000 * wide / columns, 1000 * high / count
            given = replace(given, pattern="raster", across_um=across, between_um=between)
    capture = [*chunks["@CAPTURE_INFO_02"], *chunks["@CAPTURE_INFO"], b""][0]
    eye = given.eye_of({b"\0": "R", b"\1": "L"}.get(capture[:1], ""))
    pictures = [_picture(images, (columns, rows)) for _ in range(count)]
    scans, lines = placed(pictures, given, eye, given.millimetres("depth_um")), _lines(chunks, rows)
    if any(len(each) != count for each in lines.values()):
        raise ImageError("has boundaries that do not match its B-scans")
    scans = [
        replace(scan, boundaries={name: each[n] for name, each in lines.items()})
        for n, scan in enumerate(scans)
    ]
    patient = [*chunks["@PATIENT_INFO_02"], b""][0][:32].partition(b"\0")[0]
    yield Scans(eye, scans, patient.decode("latin-1").strip() or None)


def _chunks(path: Path) -> _Chunks:
    chunks: _Chunks = defaultdict(list)
    with path.open("rb") as file:
        if not file.read(15).startswith(b"FOCT"):
            raise ImageError("is not a Topcon file")
        while length := struct.unpack("B", file.read(1))[0]:
            name, size = struct.unpack(f"<{length}sI", file.read(length + 4))
            if file.tell() + size > path.stat().st_size:
                raise ImageError("is cut short")
            chunks[name.decode("latin-1")].append(file.read(size))
    return chunks


def _picture(images: io.BytesIO, size: tuple[int, int]) -> Grey:
    (length,) = struct.unpack("<I", images.read(4))
    image = Image.open(io.BytesIO(images.read(length)), formats=("JPEG2000", "JPEG"))
    if image.size != size:
        raise ImageError(f"has a B-scan of {image.size} pixels, where its header says {size}")
    return np.asarray(image.convert("L"))


def _lines(chunks: _Chunks, rows: int) -> dict[str, Array]:
    """They are stored from the last B-scan to the first, as heights above the bottom."""
    found = {}
    for chunk in chunks["@CONTOUR_INFO"]:
        name, kind, columns, count = struct.unpack_from("<20sH2I", chunk)
        if known := _BOUNDARIES.get(name.rstrip(b"\0")):
            heights = np.frombuffer(chunk, "<f8" if kind else "<u2", columns * count, 34)
            depths = np.where(
                (heights > 0) & (heights < rows), rows - heights.astype(float), np.nan
            )
            found[known] = depths.reshape(count, columns)[::-1]
    return found
