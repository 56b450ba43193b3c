"""Turn pixels into a file."""

from pathlib import Path

import cv2

from eyedge.imaging.fundus import Pixels


def encode_png(pixels: Pixels) -> bytes:
    """Lossless, and compressed no more than is quick."""
    return cv2.imencode(".png", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()


def save_picture(pixels: Pixels, path: Path) -> Path:
    """Write a PNG file, and return its path."""
    path.write_bytes(encode_png(pixels))
    return path
