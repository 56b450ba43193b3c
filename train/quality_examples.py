"""The examples that the quality network learns from."""

from collections.abc import Sequence
from typing import TypeVar

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from eyedge.capture.simulator import Shot, render
from eyedge.evaluation.artefacts import Rng, blur, smear, spoil
from eyedge.export.golden import paint_lesions
from eyedge.imaging import Pixels, Preprocess, crop_fundus
from eyedge.train.impostors import Impostors

FULL_SIDE = 512
_T = TypeVar("_T")
_Example = tuple[Pixels, tuple[float, float, float]]
_UNKNOWN = np.nan
_LARGE = 380  # pixels across, for a graded photograph to show fine defocus


class QualityExamples:
    """Draws augmented batches whose targets are (gradable, retina, sharp), or NaN for unknown.

    Graded photographs teach what readers reject. They are mostly too small to show fine defocus,
    so sharp photographs, blurred and spoiled, teach that. Hazy and painted ones teach that an eye
    behind a cataract, or full of lesions, is still an eye.
    """

    def __init__(
        self,
        graded: Sequence[tuple[Pixels, float]],
        sharp: Sequence[Pixels],
        hazy: Sequence[Pixels],
        preprocess: Preprocess,
    ) -> None:
        good = [crop for crop, grade in graded if grade == 1 and max(crop.shape) >= _LARGE]
        self._graded, self._sharp, self._hazy = graded, [*sharp, *good * 4], hazy or sharp
        self._preprocess = preprocess
        self._impostors = Impostors(preprocess.side * 3 // 2)
        self._mix = {
            self._as_graded: 0.42,
            self._defocused: 0.28,
            self._spoiled: 0.12,
            self._diseased: 0.05,
            self._impostor: 0.13,
        }

    def batch(self, size: int, rng: Rng) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return inputs shaped (size, 3, side, side) and targets shaped (size, 3)."""
        inputs, targets = [], []
        for kind in rng.choice(len(self._mix), size, p=list(self._mix.values())):
            pixels, target = list(self._mix)[kind](rng)
            crop = crop_fundus(pixels)
            inputs.append(self._preprocess(pixels if crop is None else crop))
            targets.append(target)
        return np.concatenate(inputs), np.array(targets, np.float32)

    def _as_graded(self, rng: Rng) -> _Example:
        pixels, gradable = _pick(self._graded, rng)
        return _vary(pixels, rng), (gradable, 1, _UNKNOWN)

    def _defocused(self, rng: Rng) -> _Example:
        """Noise and compression come after the blur, as in a camera, so that neither is a clue."""
        pixels = _vary(_pick(self._sharp, rng), rng)
        sigma = float(rng.choice([0, rng.uniform(0, 1.6), rng.uniform(1.6, 4)], p=(0.3, 0.6, 0.1)))
        if sigma > 0.8 and rng.random() < 0.2:
            pixels = smear(pixels, 4.5 * sigma, rng.uniform(0, np.pi))
        elif sigma > 0.1:
            pixels = blur(pixels, sigma)
        if rng.random() < 0.85:
            pixels = _field_stop(pixels, rng)
        if rng.random() < 0.25:
            pixels = _handheld(pixels, rng)
        elif rng.random() < 0.5:
            quality = int(rng.integers(60, 96))
            pixels = simplejpeg.decode_jpeg(simplejpeg.encode_jpeg(pixels, quality, "RGB", "420"))
        gradable = 1.0 if sigma < 1.2 else 0.0 if sigma > 2.5 else _UNKNOWN
        return pixels, (gradable, 1, float(np.interp(sigma, (0.3, 1.3), (1, 0))))

    def _spoiled(self, rng: Rng) -> _Example:
        smaller = cv2.resize(_pick(self._sharp, rng), None, fx=0.625, fy=0.625)
        pixels = spoil(_vary(np.asarray(smaller, np.uint8), rng), rng)
        return _handheld(pixels, rng) if rng.random() < 0.15 else pixels, (0, 1, _UNKNOWN)

    def _diseased(self, rng: Rng) -> _Example:
        if rng.random() < 0.55:
            return _vary(_pick(self._hazy, rng), rng), (_UNKNOWN, 1, _UNKNOWN)
        pixels = _vary(_pick(self._sharp, rng), rng)
        return paint_lesions(pixels, int(rng.integers(2**31)), rng.uniform(0.5, 3)), (1, 1, 1)

    def _impostor(self, rng: Rng) -> _Example:
        pixels = _vary(self._impostors.draw(rng), rng)
        return _handheld(pixels, rng) if rng.random() < 0.15 else pixels, (0, 0, _UNKNOWN)


def _pick(items: Sequence[_T], rng: Rng) -> _T:
    return items[int(rng.integers(len(items)))]


def _field_stop(pixels: Pixels, rng: Rng) -> Pixels:
    """Cut a new edge, since a camera's is equally sharp however the eye is focused."""
    height, width = pixels.shape[:2]
    stop = np.zeros_like(pixels)
    cv2.circle(stop, (width // 2, height // 2), max(height, width) // 2 - 8, (255,) * 3, -1)
    softened = cv2.blur(stop, (int(rng.integers(1, 6)),) * 2)
    return np.asarray(cv2.multiply(pixels, softened, scale=1 / 255), np.uint8)


def _handheld(pixels: Pixels, rng: Rng) -> Pixels:
    """As a video frame has it, with faults too slight to matter."""
    diameter = max(pixels.shape) * rng.uniform(0.95, 1.2)
    side = round(1.3 * diameter)
    shot = Shot(
        centre=(side / 2, side / 2),
        diameter=diameter,
        angle=rng.uniform(-8, 8),
        glare=rng.uniform(-0.3, 0.15),
        glare_from=rng.uniform(0, 2 * np.pi),
        rim=int(rng.choice([0, int(rng.integers(20, 160))])),
        noise=rng.uniform(0, 6),
        quality=int(rng.integers(70, 96)),
    )
    frame = render(pixels, shot, (side, side), rng)
    for _ in range(rng.integers(-6, 6)):  # reflections in the lens
        start = rng.uniform(0.25, 0.75, 2) * side
        one, other = np.array([start, start + rng.normal(0, side / 40, 2)], int).tolist()
        cv2.line(frame, one, other, rng.uniform(150, 255, 3).tolist(), int(rng.integers(1, 7)))
    return frame


def _vary(pixels: Pixels, rng: Rng) -> Pixels:
    """Change what has no bearing on quality: side, colour balance, and the cut of the frame."""
    if (axis := int(rng.integers(-1, 3))) < 2:
        pixels = np.asarray(cv2.flip(pixels, axis), np.uint8)
    height, width = pixels.shape[:2]
    if rng.random() < 0.25 and height > 0.95 * width:
        cut = round(height * rng.uniform(0.02, 0.12))
        pixels = pixels[cut : height - cut]
    if rng.random() < 0.15:
        pixels = np.asarray(cv2.transpose(pixels), np.uint8)
    gains = rng.uniform(0.85, 1.15) * rng.uniform([0.85, 0.85, 0.5], [1.1, 1.15, 1.25])
    return np.asarray(cv2.transform(pixels, np.diag(gains)), np.uint8)
