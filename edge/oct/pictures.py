"""Read a B-scan, or its mask, from an ordinary image file."""

import io
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from eyedge.errors import ImageError
from eyedge.imaging.decode import DAMAGE, FORMATS, check_size, read_file
from eyedge.oct.feed import Grey

_MOST_COLOUR = 12  # mean grey levels between channels; compression leaves a few


def read_scan(path: Path) -> Grey:
    """In 8 bits. A false-colour picture is refused, since its brightness is not the tissue's."""
    image = _open(path)
    if image.mode.startswith("I;16"):
        levels = np.asarray(image)
        return np.asarray(cv2.convertScaleAbs(levels, alpha=255 / max(1, levels.max())), np.uint8)
    if image.mode != "L":
        sample = np.asarray(image.convert("RGB"))[::8, ::8]
        if np.ptp(sample, axis=2).mean() > _MOST_COLOUR:
            raise ImageError(f"{path}: is in colour, and an OCT B-scan must be grey")
    return np.asarray(image.convert("L"))


def read_values(path: Path) -> NDArray[np.integer]:
    """A mask's values. In a palette image those are the indices."""
    values = np.asarray(_open(path))
    if values.ndim == 3 and not np.ptp(values[..., :3], axis=2).any():
        values = values[..., 0]
    if values.ndim != 2 or values.dtype.kind not in "iub":
        raise ImageError(f"{path}: a mask must hold one whole number a pixel, not colours")
    return values.astype(np.uint8) if values.dtype == bool else values


def _open(path: Path) -> Image.Image:
    data = read_file(path)
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
        check_size(path, *image.size)
        image.load()
    except UnidentifiedImageError:
        raise ImageError(f"{path}: not a JPEG, PNG, TIFF, BMP or WebP image") from None
    except DAMAGE as error:
        raise ImageError(f"{path}: damaged or cut short: {error}") from error
    if getattr(image, "n_frames", 1) > 1:
        raise ImageError(f"{path}: holds several pictures; save each B-scan in a file of its own")
    return image
