"""Tell whether two frames show the same eye, by the pattern of its vessels."""

from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from eyedge.imaging import Pixels

Pattern = NDArray[np.float32]

SAME_EYE = 0.35  # different eyes reach about 0.2, and the same eye typically 0.8
_SIDE = 128
_SEARCHED = np.s_[14:-14, 14:-14]
_COMPARED = np.s_[28:-28, 28:-28]
_TURNS = (0, -3, 3, -6, 6, -9, 9)  # degrees
_SCALES = (1, 0.94, 1.07, 0.88, 1.14, 0.8, 1.25)  # one crop may hold a lens rim, and one not


def vessel_pattern(crop: Pixels) -> Pattern:
    """Fine detail at even contrast, so that neither the lighting nor the bright disc decides."""
    green = cv2.extractChannel(crop, 1)
    height, width = green.shape
    scale = 2 * _SIDE / max(height, width)
    centred = [[scale, 0, _SIDE - scale * width / 2], [0, scale, _SIDE - scale * height / 2]]
    square = cv2.warpAffine(green, np.array(centred), (2 * _SIDE, 2 * _SIDE))
    small = cv2.pyrDown(square.astype(np.float32))
    detail = small - cv2.GaussianBlur(small, (0, 0), 2)
    return np.asarray(detail / (cv2.blur(np.abs(detail), (13, 13)) + 0.05), np.float32)


def likeness(one: Pattern, other: Pattern) -> float:
    """Their correlation when shifted, turned and scaled to fit. It stops looking at `SAME_EYE`."""
    best = -1.0
    for scale, turn in product(_SCALES, _TURNS):
        rotation = cv2.getRotationMatrix2D((_SIDE / 2, _SIDE / 2), turn, scale)
        turned = cv2.warpAffine(other, rotation, (_SIDE, _SIDE))
        fits = cv2.matchTemplate(one[_SEARCHED], turned[_COMPARED], cv2.TM_CCOEFF_NORMED)
        if (best := max(best, float(fits.max()))) >= SAME_EYE:
            break
    return best
