"""Find the lit field of a fundus camera in a frame."""

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
"""An RGB image, shaped (height, width, 3)."""

THUMBNAIL_SIDE = 128
LIT_MARGIN = 10  # grey levels above the surround
GLOW = 0.15  # of the field's median brightness
BLACK = 4  # a surround no brighter than this is the same as black padding
BRIGHTEST_SURROUND = 48  # with brighter corners than this, the picture fills its frame
SMALLEST_FIELD = 12  # thumbnail pixels across
SHORTEST_CHORD = 6  # lit pixels in a line at the field's edge
NARROWEST_FIELD = 0.3  # shorter side over longer side


def crop_fundus(frame: Pixels) -> Pixels | None:
    """Return the bounding box of the largest lit area as a view of `frame`, if there is one.

    This is geometry alone. Whether the area shows a retina is for the quality network to say.
    """
    step = max(1, max(frame.shape[:2]) // THUMBNAIL_SIDE)
    thumbnail = _brightness(frame[::step, ::step])
    surround = int(np.sort(thumbnail[[0, 0, -1, -1], [0, -1, 0, -1]])[1])
    level = LIT_MARGIN + (surround if BLACK < surround <= BRIGHTEST_SURROUND else 0)
    # A bright field scatters a glow onto its surround, which must not widen the crop.
    if (bright := thumbnail[thumbnail > level]).size:
        level = max(level, int(GLOW * np.median(bright)))

    # Opening removes burnt-in text and specks, and the bridges that would join them to the field.
    lit = cv2.morphologyEx((thumbnail > level).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3)))
    count, _, areas, _ = cv2.connectedComponentsWithStats(lit)
    if count < 2:
        return None
    x, y, width, height = areas[1 + np.argmax(areas[1:, cv2.CC_STAT_AREA]), :4].tolist()
    if min(width, height) < max(SMALLEST_FIELD, NARROWEST_FIELD * max(width, height)):
        return None

    # The thumbnail places each edge within two steps. The frame itself places it exactly, so that
    # padding a photograph does not move its crop.
    rough = frame[
        max(0, (y - 2) * step) : (y + height + 1) * step + 1,
        max(0, (x - 2) * step) : (x + width + 1) * step + 1,
    ]
    depth = 3 * step
    columns = rough.transpose(1, 0, 2)
    top, bottom, left, right = (
        _dark_lines(lines[:depth], level) for lines in (rough, rough[::-1], columns, columns[::-1])
    )
    return rough[top : rough.shape[0] - bottom, left : rough.shape[1] - right]


def _brightness(pixels: Pixels) -> NDArray[np.uint8]:
    brightest: NDArray[np.uint8] = np.maximum(pixels[..., 0], pixels[..., 1])
    return np.maximum(brightest, pixels[..., 2], out=brightest)


def _dark_lines(lines: Pixels, level: int) -> int:
    """Count the lines before the first that crosses the field, not just noise or ringing."""
    crossed = np.count_nonzero(_brightness(lines) > level, axis=1) >= SHORTEST_CHORD
    return int(np.argmax(crossed)) if crossed.any() else len(lines)
