"""The one way in for a photograph, whether it is screened, calibrated on or trained on."""

import os
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from eyedge.errors import ImageError
from eyedge.imaging.decode import ImageFile, check_size
from eyedge.imaging.fundus import Box, Pixels, find_field

Source = str | os.PathLike[str] | Pixels


@dataclass(frozen=True)
class View:
    """The fundus, and its `box` in the source's own pixels. `missing` is as for a `Field`."""

    pixels: Pixels
    box: Box
    missing: float

    @property
    def diameter(self) -> int:
        """The longer side of the box."""
        return max(self.box.width, self.box.height)

    def reduced(self, side: int) -> "View":
        """Halved for as long as that leaves `side` pixels across."""
        pixels = self.pixels
        while max(pixels.shape) >= 2 * side and min(pixels.shape[:2]) >= 2:
            height, width = pixels.shape[0] // 2, pixels.shape[1] // 2
            even = pixels[: 2 * height, : 2 * width]
            halved = cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)
            pixels = np.asarray(halved, np.uint8)
        return View(pixels, self.box, self.missing)


def load_view(source: Source, side: int) -> View | None:
    """Find the fundus in a file or an RGB array, keeping `side` pixels across it if it has them.

    Raises:
        ImageError: the source is not a readable photograph.
    """
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.ndim != 3 or source.shape[2] != 3:
            raise ImageError(
                f"array: got {source.dtype} {source.shape}, wanted RGB uint8 (height, width, 3)"
            )
        check_size("array", source.shape[1], source.shape[0])
        return _view(source, reduction=1)

    file = source if isinstance(source, ImageFile) else ImageFile(Path(source))
    # A camera's field usually spans the frame's shorter side. If it proves smaller, decode again.
    reduction = file.reduction_for(min(file.width, file.height), side)
    view = _view(file.decode(reduction), reduction)
    if view is not None and (finer := file.reduction_for(view.diameter, side)) < reduction:
        return _view(file.decode(finer), finer)
    return view


def _view(frame: Pixels, reduction: int) -> View | None:
    if (field := find_field(frame)) is None:
        return None
    return View(field.pixels, Box(*(length * reduction for length in field.box)), field.missing)
