"""Heidelberg's raw exports (.vol) and archives (.e2e), which eyepy parses.

Its volumes cannot hold circle or radial scans, so this takes the records that it has parsed.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from eyepy.core.utils import from_e2e_intensity, from_vol_intensity
from eyepy.io.he.vol_reader import HeVolReader

from eyedge.errors import ImageError
from eyedge.oct.scan import Array, BScan, Given, Scans, check_count, circle, line, needed

_BOUNDARIES = ("ilm", "bm", "rnfl")  # in the order of their numbers
_CIRCLE = 2  # the scan pattern


def read_vol(path: Path, given: Given) -> Iterator[Scans]:
    with path.open("rb") as file:
        header = file.read(24)
    if len(header) < 24:
        raise ImageError("is cut short")
    columns, count, rows = np.frombuffer(header, "<u4", 3, 12).tolist()
    check_count(count, rows, columns)
    parsed, scans = HeVolReader(path).parsed_file, []
    for scan in parsed.bscans:
        start, end = (scan.start_x, scan.start_y), (scan.end_x, scan.end_y)
        is_circle = parsed.scan_pattern == _CIRCLE  # then `end` is its centre
        path_of = circle(end, start, columns) if is_circle else line(start, end, columns)
        boundaries = _boundaries(dict(enumerate(scan.layer_segmentations)), rows)
        pixels = from_vol_intensity(_levels(scan.data))
        scans.append(BScan(pixels, path_of, parsed.scale_y, boundaries))
    yield Scans(given.eye_of(parsed.scan_position), scans, parsed.patient_id.strip() or None)


def read_e2e(path: Path, given: Given) -> Iterator[Scans]:
    """Each series that has B-scans. Positions are stored in degrees."""
    from eyepy.io.he.e2e_format import TypesEnum as Kind
    from eyepy.io.he.e2e_reader import HeE2eReader

    found = False
    with HeE2eReader(path) as reader:
        for series in reader.series:
            if not (slices := [s for s in series.slices.values() if Kind.bscanmeta in s.folders]):
                continue
            scale = needed(given.mm_per_degree, "its scale across", "mm_per_degree")
            slices.sort(key=lambda each: each.get_meta()["aktImage"])
            first = slices[0].get_meta()
            check_count(len(slices), first["size_y"], first["size_x"])
            if first["n_bscans"] > len(slices):
                raise ImageError(f"series {series.id} has {len(slices)} of its B-scans")
            scans = [_slice(each, scale, Kind.layer_annotation in each.folders) for each in slices]
            sides = series.folders.get(Kind.laterality)
            people = series.patient.folders.get(Kind.patient)
            eye = given.eye_of(sides[0].data.laterality.name if sides else "")
            patient_id = people[0].data.patient_id.strip() if people else ""
            yield Scans(eye, scans, patient_id or None, str(series.id))
            found = True
    if not found:
        raise ImageError("has no B-scans, or is cut short")


def _slice(stored: Any, scale: float, has_layers: bool) -> BScan:
    meta, pixels = stored.get_meta(), from_e2e_intensity(_levels(stored.get_bscan()))
    start, end, centre = ((meta[f"{p}_x"], meta[f"{p}_y"]) for p in ("start", "end", "center"))
    columns, is_circle = pixels.shape[1], meta["scan_pattern"] == _CIRCLE
    path = circle(centre, start, columns) if is_circle else line(start, end, columns)
    boundaries = _boundaries(stored.get_layers() if has_layers else {}, len(pixels))
    return BScan(pixels, scale * path, meta["scale_y"], boundaries)


def _levels(stored: Any) -> Any:
    """Whatever lies outside 0 to 1 marks a pixel that was not scanned."""
    return np.where((stored >= 0) & (stored <= 1), stored, 0)


def _boundaries(layers: Mapping[int, Any], rows: int) -> dict[str, Array]:
    return {
        name: np.where((layer > 0) & (layer <= rows), layer, np.nan).astype(np.float64)
        for number, name in enumerate(_BOUNDARIES)
        if (layer := layers.get(number)) is not None
    }
