"""From a file of a labelled set to the picture that a network is given."""

from pathlib import Path
from typing import NamedTuple

from eyedge.errors import ImageError
from eyedge.imaging import Pixels, Subject, load_view
from eyedge.imaging.disc import crop_disc
from eyedge.imaging.photograph import load_whole
from eyedge.oct.feed import as_square
from eyedge.oct.readers import read_circle

SHOWS = "shows"
"""The column that says what a row's file shows. By default that is a fundus."""


class Framed(NamedTuple):
    """`diameter` is that of whatever the file shows, in its own pixels."""

    pixels: Pixels
    diameter: int


def load_framed(file: Path, shows: str, view: Subject, side: int) -> Framed | None:
    """The `view` of a file, from a decoding at least `side` across. None if that is not in it."""
    shows = shows or "fundus"
    if shows == view == "circle":
        return Framed(as_square(scan := read_circle(file), side), scan.shape[1])
    if shows == view == "disc":
        return Framed((whole := load_whole(file, side)).pixels, whole.diameter)
    if shows != "fundus" or view == "circle":
        raise ImageError(f"{file}: is said to show a {shows}, and the network needs a {view}")
    if (found := load_view(file, side)) is None:
        return None
    if view == "fundus":
        return Framed(found.pixels, found.diameter)
    return Framed(crop_disc(found.pixels, found.disc), found.diameter) if found.disc else None
