"""Bring a picture of any mode and colour profile to 8-bit sRGB, which the networks learnt from."""

import functools
import io
from typing import Any

import numpy as np
from PIL import Image

from eyedge.imaging.fundus import Pixels

_PROBE = np.mgrid[:256:51, :256:51, :256:51].reshape(3, 1, -1).T.astype(np.uint8, order="C")


def to_srgb(image: Image.Image) -> Pixels:
    """What is transparent becomes black."""
    profile = image.info.get("icc_profile")
    if image.mode == "CMYK" and profile and (transform := _transform(profile, "CMYK")):
        return np.asarray(transform.point(image))
    if image.mode.startswith("I;16"):  # Pillow would clip it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        surround = Image.new("RGBA", image.size, "black")
        surround.alpha_composite(image.convert("RGBA"))
        image = surround
    return from_profile(np.asarray(image if image.mode == "RGB" else image.convert("RGB")), profile)


def from_profile(pixels: Pixels, profile: bytes | None) -> Pixels:
    """RGB in the colour space of an ICC profile, as sRGB."""
    if profile and (transform := _transform(profile, "RGB")):
        return np.asarray(transform.point(Image.fromarray(pixels)))
    return pixels


def is_srgb(profile: bytes | None) -> bool:
    """Whether RGB pixels look the same with and without an ICC profile."""
    return not profile or _transform(profile, "RGB") is None


@functools.lru_cache(8)
def _transform(profile: bytes, mode: str) -> Any:
    """None for a profile that changes nothing, or that is for another kind of picture."""
    from PIL import ImageCms

    source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    if source.profile.xcolor_space.strip() != mode:
        return None
    target = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
    transform = ImageCms.ImageCmsTransform(source, target, mode, "RGB")
    if mode == "RGB":
        moved = np.asarray(transform.point(Image.fromarray(_PROBE)), int) - _PROBE
        return transform if np.abs(moved).max() > 2 else None
    return transform
