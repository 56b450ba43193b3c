"""The examples that the quality network learns from."""

from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from eyedge.evaluation.artefacts import Rng, blur, spoil
from eyedge.imaging import Pixels, Preprocess, crop_fundus
from eyedge.train.impostors import Impostors

_Kind = Literal["graded", "sharp", "spoiled", "hazy", "impostor"]
_MIX: dict[_Kind, float] = {
    "graded": 0.51,
    "sharp": 0.13,
    "spoiled": 0.17,
    "hazy": 0.04,
    "impostor": 0.15,
}


class QualityExamples:
    """Draws augmented batches whose targets are (gradable, retina).

    Graded photographs teach what readers reject. They are mostly too small to show fine defocus,
    so sharp photographs, as they are and spoiled, teach that. Hazy ones teach that an eye behind
    a cataract is still an eye; whether they are gradable is unknown, which is NaN.
    """

    def __init__(
        self,
        graded: Sequence[tuple[Pixels, float]],
        sharp: Sequence[Pixels],
        hazy: Sequence[Pixels],
        preprocess: Preprocess,
    ) -> None:
        self._graded, self._sharp, self._hazy = graded, sharp, hazy
        self._preprocess = preprocess
        self._impostors = Impostors(preprocess.side * 3 // 2)

    def batch(self, size: int, rng: Rng) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return inputs shaped (size, 3, side, side) and targets shaped (size, 2)."""
        inputs, targets = [], []
        for kind in rng.choice(list(_MIX), size, p=list(_MIX.values())):
            pixels, gradable = self._draw(kind, rng)
            crop = crop_fundus(pixels)
            inputs.append(self._preprocess(pixels if crop is None else crop))
            targets.append((gradable, kind != "impostor"))
        return np.concatenate(inputs), np.array(targets, np.float32)

    def _draw(self, kind: _Kind, rng: Rng) -> tuple[Pixels, float]:
        if kind == "impostor":
            return _vary(self._impostors.draw(rng), rng), 0.0
        if kind == "graded":
            pixels, gradable = self._graded[int(rng.integers(len(self._graded)))]
            return _vary(pixels, rng), gradable
        if kind == "hazy" and self._hazy:
            return _vary(self._hazy[int(rng.integers(len(self._hazy)))], rng), np.nan
        pixels = _vary(self._sharp[int(rng.integers(len(self._sharp)))], rng)
        if kind == "spoiled":
            return spoil(pixels, rng), 0.0
        return blur(pixels, rng.uniform(0.1, 1)), 1.0


def _vary(pixels: Pixels, rng: Rng) -> Pixels:
    """Change what has no bearing on quality: side, colour balance, and the cut of the frame."""
    if rng.random() < 0.5:
        pixels = pixels[:, ::-1]
    if rng.random() < 0.5:
        pixels = pixels[::-1]
    height, width = pixels.shape[:2]
    if rng.random() < 0.25 and height > 0.95 * width:
        cut = round(height * rng.uniform(0.02, 0.12))
        pixels = pixels[cut : height - cut]
    if rng.random() < 0.1:
        pixels = pixels.transpose(1, 0, 2)
    gains = rng.uniform(0.85, 1.15) * rng.uniform([0.9, 0.85, 0.5], [1.1, 1.1, 1.25])
    return np.asarray(cv2.transform(np.ascontiguousarray(pixels), np.diag(gains)), np.uint8)
