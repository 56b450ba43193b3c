"""The one way in for a photograph, whether it is screened, calibrated on or trained on."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from eyedge.errors import ImageError
from eyedge.imaging.decode import ImageFile, check_size
from eyedge.imaging.disc import Disc, find_disc
from eyedge.imaging.fundus import Box, Pixels, find_field
from eyedge.imaging.montage import Shape

Source = str | os.PathLike[str] | Pixels


@dataclass(frozen=True)
class View:
    """The fundus, and its `box` in the source's own pixels. The rest is as for a `Field`."""

    pixels: Pixels
    box: Box
    missing: float
    shape: Shape = "round"

    @property
    def diameter(self) -> int:
        """The longer side of the box."""
        return max(self.box.width, self.box.height)

    @cached_property
    def disc(self) -> Disc | None:
        """The optic disc in `pixels`, looked for when first asked."""
        return find_disc(self.pixels)

    def placed(self, disc: Disc) -> Disc:
        """A disc that was found in `pixels`, in the source's own."""
        scale = self.diameter / max(self.pixels.shape[:2])
        x, y = ((at + 0.5) * scale - 0.5 for at in disc[:2])
        return Disc(self.box.x + x, self.box.y + y, disc.diameter * scale)

    def reduced(self, side: int) -> "View":
        """Halved for as long as that leaves `side` pixels across."""
        pixels = self.pixels
        while max(pixels.shape) >= 2 * side and min(pixels.shape[:2]) >= 2:
            height, width = pixels.shape[0] // 2, pixels.shape[1] // 2
            even = pixels[: 2 * height, : 2 * width]
            halved = cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)
            pixels = np.asarray(halved, np.uint8)
        return replace(self, pixels=pixels)


def open_image(file: str | os.PathLike[str]) -> ImageFile:
    """Read a file, unless that has been done."""
    return file if isinstance(file, ImageFile) else ImageFile(Path(file))


def load_view(source: Source, side: int) -> View | None:
    """Find the fundus in a file or an RGB array, keeping `side` pixels across it if it has them.

    Raises:
        ImageError: the source is not a readable photograph.
    """
    if isinstance(source, np.ndarray):
        return _view(_checked(source), reduction=1)

    file = open_image(source)
    # A camera's field usually spans the frame's shorter side. If it proves smaller, decode again.
    reduction = file.reduction_for(min(file.width, file.height), side)
    view = _view(file.decode(reduction), reduction)
    if view is not None and (finer := file.reduction_for(view.diameter, side)) < reduction:
        return _view(file.decode(finer), finer)
    return view


def load_whole(source: Source, side: int) -> View:
    """As `load_view`, for a picture that has been cropped already."""
    if isinstance(source, np.ndarray):
        return View(_checked(source), Box(0, 0, *source.shape[1::-1]), 0)
    file = open_image(source)
    pixels = file.decode(reduction := file.reduction_for(min(file.width, file.height), side))
    return View(pixels, Box(0, 0, *(length * reduction for length in pixels.shape[1::-1])), 0)


def _checked(array: Pixels) -> Pixels:
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3:
        raise ImageError(
            f"array: got {array.dtype} {array.shape}, wanted RGB uint8 (height, width, 3)"
        )
    check_size("array", array.shape[1], array.shape[0])
    return array


def _view(frame: Pixels, reduction: int) -> View | None:
    if (field := find_field(frame)) is None:
        return None
    box = Box(*(length * reduction for length in field.box))
    return View(field.pixels, box, field.missing, field.shape)
