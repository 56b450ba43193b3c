"""Turn pixels into a file."""

from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import simplejpeg

from eyedge.imaging.fundus import Pixels


def encode_png(pixels: Pixels) -> bytes:
    """Lossless, and compressed no more than is quick."""
    return cv2.imencode(".png", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()


def encode_jpeg(pixels: Pixels) -> bytes:
    """For looking at, never for screening."""
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), 88, "RGB", "420"))


def shrink(pixels: Pixels, side: int) -> Pixels:
    """No more than `side` pixels across."""
    if (scale := side / max(pixels.shape[:2])) >= 1:
        return pixels
    size = [max(1, round(length * scale)) for length in pixels.shape[1::-1]]
    return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), np.uint8)


def save_picture(pixels: Pixels, path: Path) -> Path:
    """Write a PNG file whole or not at all, and return its path."""
    try:
        path.write_bytes(encode_png(pixels))
    except OSError:
        with suppress(OSError):
            path.unlink()
        raise
    return path
