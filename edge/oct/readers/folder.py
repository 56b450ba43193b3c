"""B-scans as pictures, placed by a `locations.json` beside them or by a stated pattern."""

import re
from pathlib import Path

import msgspec
import numpy as np

from eyedge.errors import ImageError
from eyedge.oct.pictures import read_scan
from eyedge.oct.scan import BScan, Given, Points, Scans, check_count, circle, line, placed

PICTURES = (".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg", ".webp")
LOCATIONS = "locations.json"
_LOCALISER = re.compile("slo|locali[sz]er|fundus", re.IGNORECASE)


class _Point(msgspec.Struct):
    x: float
    y: float


class _Location(msgspec.Struct):
    """A line or a circle, in the localiser's pixels."""

    start: _Point | None = None
    end: _Point | None = None
    centre: _Point | None = None
    radius: float = 0
    start_angle: float | None = None

    def path(self, columns: int) -> Points:
        if self.start and self.end:
            return line((self.start.x, self.start.y), (self.end.x, self.end.y), columns)
        if self.centre and self.start_angle is not None:
            centre = np.array([self.centre.x, self.centre.y])
            towards = np.array([np.cos(self.start_angle), np.sin(self.start_angle)])
            return circle(centre, centre + self.radius * towards, columns)
        raise ImageError(f"{LOCATIONS}: an entry is neither a line nor a circle")


def pictures_in(folder: Path) -> list[Path]:
    """In the order of the numbers in their names, without any localiser."""
    files = [
        file
        for file in folder.iterdir()
        if file.suffix.lower() in PICTURES
        and file.name[0] != "."
        and not _LOCALISER.match(file.name)
    ]
    return sorted(files, key=lambda f: re.sub(r"\d+", lambda n: n[0].zfill(24), f.name.lower()))


def read_pictures(path: Path, given: Given) -> Scans:
    if not (files := pictures_in(path) if path.is_dir() else [path]):
        raise ImageError("a folder with no OCT files or B-scans")
    pictures = [read_scan(files[0])]
    eye, depth = given.eye_of(""), given.millimetres("depth_um")
    check_count(len(files), *pictures[0].shape)
    pictures += map(read_scan, files[1:])
    if not (path / LOCATIONS).is_file():
        return Scans(eye, placed(pictures, given, eye, depth))
    try:
        places = msgspec.json.decode((path / LOCATIONS).read_bytes(), type=list[_Location])
    except msgspec.DecodeError as error:
        raise ImageError(f"{LOCATIONS} is not valid: {error}") from error
    if len(places) != len(pictures):
        raise ImageError(f"has {len(pictures)} B-scans, and {LOCATIONS} places {len(places)}")
    scale = given.millimetres("localiser_um")
    pairs = zip(pictures, places, strict=True)
    return Scans(eye, [BScan(p, scale * place.path(p.shape[1]), depth) for p, place in pairs])
