"""Faults of capture, applied to a good photograph until it cannot be graded."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from eyedge.capture.simulator import streak
from eyedge.imaging import Pixels

_Image = NDArray[np.float32]
Rng = np.random.Generator


def blur(pixels: Pixels, sigma: float) -> Pixels:
    """Gaussian blur, with `sigma` in pixels of a fundus 512 across."""
    return np.asarray(cv2.GaussianBlur(pixels, (0, 0), sigma * max(pixels.shape) / 512), np.uint8)


def smear(pixels: Pixels, length: float, angle: float) -> Pixels:
    """Motion blur, with `length` in pixels of a fundus 512 across."""
    length *= max(pixels.shape) / 512
    kernel = streak(length * np.cos(angle), length * np.sin(angle))
    return np.asarray(cv2.filter2D(pixels, -1, kernel), np.uint8)


def spoil(pixels: Pixels, rng: Rng) -> Pixels:
    """Apply one randomly chosen fault to a fundus crop, keeping its surround black."""
    fault = _FAULTS[rng.choice(len(_FAULTS), p=_SHARES)]
    lit = pixels.max(axis=2, keepdims=True) > 10
    return np.asarray((fault(pixels, rng) * lit).clip(0, 255), np.uint8)


def _defocus(pixels: Pixels, rng: Rng) -> _Image:
    return blur(pixels, 2.5 * 5 ** rng.random() ** 2).astype(np.float32)


def _motion(pixels: Pixels, rng: Rng) -> _Image:
    return smear(pixels, rng.uniform(16, 52), rng.uniform(0, np.pi)).astype(np.float32)


def _too_dark(pixels: Pixels, rng: Rng) -> _Image:
    gain = rng.uniform(10, 24) / max(float(np.percentile(pixels.max(axis=2), 75)), 24)
    return (pixels * gain + rng.normal(0, rng.uniform(0, 2), pixels.shape)).astype(np.float32)


def _too_bright(pixels: Pixels, rng: Rng) -> _Image:
    gain = rng.uniform(270, 450) / max(float(np.median(pixels[..., 1])), 20)
    return pixels.astype(np.float32) * np.float32(gain)


def _haze(pixels: Pixels, rng: Rng) -> _Image:
    veil = pixels.mean(axis=(0, 1)) * rng.uniform(0.8, 1.4) + rng.uniform(0, 90)
    return _cover(pixels, veil, np.float32(rng.uniform(0.85, 0.95)))


def _shadow(pixels: Pixels, rng: Rng) -> _Image:
    return _cover(pixels, np.full(3, rng.uniform(0, 20)), _patch(pixels, rng))


def _glare(pixels: Pixels, rng: Rng) -> _Image:
    return _cover(pixels, rng.uniform(220, 300, 3), _patch(pixels, rng))


def _obstruction(pixels: Pixels, rng: Rng) -> _Image:
    """A flat band over a third of the field or more: an eyelid, or a frame read only in part."""
    covered = np.zeros((*pixels.shape[:2], 1), np.float32)
    band = np.rot90(covered, int(rng.integers(4)))
    band[: round(rng.uniform(0.33, 0.7) * len(band))] = 1
    return _cover(pixels, rng.uniform(0, 200) * rng.uniform(0.7, 1, 3), covered)


def _wrong_colour(pixels: Pixels, rng: Rng) -> _Image:
    """Infrared, red-free, or red and blue exchanged: the detectors know only colour."""
    channels = ([0, 0, 0], [1, 1, 1], [2, 1, 0])[rng.integers(3)]
    return pixels[..., channels].astype(np.float32)


def _patch(pixels: Pixels, rng: Rng) -> _Image:
    """A soft-edged disc that hides the centre of the field and much of the rest."""
    y, x = np.ogrid[-1 : 1 : pixels.shape[0] * 1j, -1 : 1 : pixels.shape[1] * 1j]
    centre = rng.uniform(-0.6, 0.6, 2)
    radius = rng.uniform(0.6, 0.85) + 0.6 * np.hypot(*centre)
    inside = (radius - np.hypot(y - centre[0], x - centre[1])) / rng.uniform(0.05, 0.4)
    return np.asarray((inside + 0.5).clip(0, 1)[..., None], np.float32)


def _cover(pixels: Pixels, colour: NDArray[np.float64], opacity: _Image | np.float32) -> _Image:
    return np.asarray(pixels * (1 - opacity) + colour * opacity, np.float32)


_WEIGHTED: dict[Callable[[Pixels, Rng], _Image], int] = {
    _defocus: 5,
    _motion: 2,
    _too_dark: 1,
    _too_bright: 1,
    _haze: 1,
    _shadow: 1,
    _glare: 1,
    _obstruction: 1,
    _wrong_colour: 1,
}
_FAULTS = list(_WEIGHTED)
_SHARES = np.array(list(_WEIGHTED.values())) / sum(_WEIGHTED.values())
