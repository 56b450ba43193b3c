"""Draw where a finding's evidence lies."""

from collections import defaultdict
from collections.abc import Callable
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from eyedge.imaging import Pixels
from eyedge.imaging.fundus import LIT_MARGIN, brightness
from eyedge.imaging.preprocess import pad_square
from eyedge.runtime import Logits

Maps = NDArray[np.float32]
"""Evidence in logits, shaped (outputs, cells, cells)."""

SIDE = 640
_CELLS, _WINDOW = 7, 2
_OUTLINED = 0.5  # of the strongest evidence


def square_of(crop: Pixels) -> Pixels:
    """A fundus as heat maps are drawn over it."""
    square = pad_square(crop)
    method = cv2.INTER_AREA if len(square) > SIDE else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(square, (SIDE, SIDE), interpolation=method), np.uint8)


def draw(square: Pixels, evidence: NDArray[np.float32], covers: float) -> Pixels:
    """Tint what is above the field's typical evidence, and outline the strongest.

    The tint is blue, which no retina is, and the outline keeps it from resting on colour alone.
    """
    inner = round(covers * SIDE)
    start, lit = (SIDE - inner) // 2, brightness(square) > LIT_MARGIN
    heat = np.full((SIDE, SIDE), np.median(evidence), np.float32)
    heat[start : start + inner, start : start + inner] = cv2.resize(
        evidence, (inner, inner), interpolation=cv2.INTER_CUBIC
    )
    heat = (heat - np.median(heat[::8, ::8][lit[::8, ::8]] if lit[::8, ::8].any() else 0)).clip(0)
    heat *= lit
    heat /= heat.max() + np.float32(1e-6)
    tint = np.empty_like(square)
    tint[:] = (0, 190, 255)
    drawn = cv2.blendLinear(square, tint, 1 - 0.55 * heat, 0.55 * heat)
    strongest = (heat > _OUTLINED).view(np.uint8)
    outlines, _ = cv2.findContours(strongest, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return np.asarray(cv2.drawContours(drawn, outlines, -1, (255,) * 3, 2, cv2.LINE_AA), np.uint8)


def by_occlusion(square: Pixels, run: Callable[[Pixels], Logits]) -> dict[str, Maps]:
    """For a network with no maps of its own: how the logits move as parts are smoothed away.

    Hiding one lesion among many changes nothing, so each part is also shown alone.
    """
    smooth = cv2.medianBlur(square, SIDE // 6 | 1)

    def showing(part: NDArray[np.float32]) -> Logits:
        shown = cv2.resize(part, (SIDE, SIDE))
        return run(np.asarray(cv2.blendLinear(square, smooth, shown, 1 - shown), np.uint8))

    totals: dict[str, Maps] = defaultdict(lambda: np.zeros(1, np.float32))
    counts = np.zeros((_CELLS, _CELLS), np.float32)
    for row, column in product(range(_CELLS - _WINDOW + 1), repeat=2):
        part = np.zeros_like(counts)
        part[row : row + _WINDOW, column : column + _WINDOW] = 1
        counts += part
        alone, without = showing(part), showing(1 - part)
        for name in alone:
            totals[name] = totals[name] + (alone[name] - without[name])[:, None, None] * part
    return {name: total / counts for name, total in totals.items()}
