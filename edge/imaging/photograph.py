"""The one way in for a photograph, whether it is screened, calibrated on or trained on."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from eyedge.errors import ImageError
from eyedge.imaging.decode import ImageFile, check_size
from eyedge.imaging.fundus import Pixels, crop_fundus

Source = str | os.PathLike[str] | Pixels


@dataclass(frozen=True)
class View:
    """The fundus's bounding box, and its longer side in the source's own pixels."""

    pixels: Pixels
    diameter: int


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

    file = ImageFile(Path(source))
    # A camera's field usually spans the frame's shorter side. If it proves smaller, decode again.
    reduction = file.reduction_for(min(file.width, file.height), side)
    view = _view(file.decode(reduction), reduction)
    if view is not None and (finer := file.reduction_for(view.diameter, side)) < reduction:
        return _view(file.decode(finer), finer)
    return view


def _view(frame: Pixels, reduction: int) -> View | None:
    crop = crop_fundus(frame)
    return None if crop is None else View(crop, max(crop.shape[:2]) * reduction)
