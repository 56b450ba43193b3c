"""Find the lit field of a fundus camera in a frame."""

from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from eyedge.imaging.montage import Shape, shape_of
from eyedge.imaging.outline import (
    Circle,
    Points,
    find_lens,
    fit_circle,
    is_warm_at_its_edge,
    patches,
)
from eyedge.stages import stage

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
FAINTEST_TEXT = 96
_LENS_SIDE = 112
_BLACK_PIXEL = np.zeros(3)


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    def of(self, frame: Pixels) -> Pixels:
        """The part of `frame` within it."""
        return frame[self.y : self.y + self.height, self.x : self.x + self.width]


class Field(NamedTuple):
    """`pixels` is what `box` holds, without any text or lens rim around the field.

    `missing` is how much more of the field's diameter is cut off one side than the other.
    """

    pixels: Pixels
    box: Box
    missing: float
    shape: Shape


def crop_fundus(frame: Pixels) -> Pixels | None:
    """Return the pixels of the field in `frame`, if there is one."""
    field = find_field(frame)
    return None if field is None else field.pixels


@stage("locate")
def find_field(frame: Pixels) -> Field | None:
    """Find the largest lit area, or the lens within it.

    This is geometry alone. Whether the field shows a retina is for the quality network to say.
    """
    step = max(1, max(frame.shape[:2]) // THUMBNAIL_SIDE)
    thumbnail = brightness(small := _thumbnail(frame, step))
    surround = sorted(thumbnail.item(y, x) for y in (0, -1) for x in (0, -1))[1]
    level = LIT_MARGIN + (surround if BLACK < surround <= BRIGHTEST_SURROUND else 0)
    # A bright field scatters a glow onto its surround, which must not widen the crop.
    brighter = cv2.calcHist([thumbnail], [0], None, [256], [0, 256]).ravel()[level + 1 :].cumsum()
    level = max(level, int(GLOW * (level + 1 + brighter.searchsorted(brighter[-1] / 2))))

    # Opening removes burnt-in text and specks, and the bridges that would join them to the field.
    lit = cv2.morphologyEx((thumbnail > level).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3)))
    if not (areas := patches(lit)):
        return None
    hull = areas[0].hull
    rough = Box(*cv2.boundingRect(hull))
    if min(rough[2:]) < max(SMALLEST_FIELD, NARROWEST_FIELD * max(rough[2:])):
        return None
    circle = fit_circle(hull)
    is_round = areas[0].is_round(circle)
    shape = shape_of(areas, is_round, small, lit)

    # A room that is lit around a dark rim may be the largest area, and the fundus apart from it.
    area = _grown(rough, 1, step) if is_round else Box(0, 0, *frame.shape[1::-1])
    has_no_rim = is_round and is_warm_at_its_edge(small, circle)
    if not has_no_rim and (lens := _lens(frame, area, is_round)):
        box = _around(lens, frame)
        shape = "round" if shape == "other" else shape
        return Field(_within(frame, box, lens.points()), box, _missing(lens, box), shape)

    missing = _missing(circle, rough) if is_round else 0.0
    outline = (hull - circle[:2]) * (1 + 2 / circle.radius) + circle[:2]
    beside = cv2.fillConvexPoly(thumbnail.copy(), np.rint(outline).astype(np.int32), (0,))
    if _grown(rough, 2).of(np.asarray(beside, np.uint8)).max() > FAINTEST_TEXT:
        frame = _within(frame, Box(0, 0, *frame.shape[1::-1]), outline * step)
    box = _exact(frame, hull, step, level)
    return Field(box.of(frame), box, missing, shape)


def brightness(pixels: Pixels) -> NDArray[np.uint8]:
    """Each pixel's brightest channel."""
    brightest: NDArray[np.uint8] = np.maximum(pixels[..., 0], pixels[..., 1])
    return np.maximum(brightest, pixels[..., 2], out=brightest)


def _thumbnail(frame: Pixels, step: int) -> Pixels:
    """Every `step`th pixel, picked out as whole pixels because that is several times quicker."""
    if frame.strides[1:] != (3, 1):
        return np.ascontiguousarray(frame[::step, ::step])
    return np.ascontiguousarray(frame.view("V3")[::step, ::step]).view(np.uint8)


def _grown(box: Box, by: int, scale: int = 1) -> Box:
    x, y = max(0, box.x - by), max(0, box.y - by)
    width, height = box.x + box.width + by - x, box.y + box.height + by - y
    return Box(x * scale, y * scale, width * scale, height * scale)


def _exact(frame: Pixels, hull: Points, step: int, level: int) -> Box:
    """Place on the frame the edges that the thumbnail has within two steps.

    Padding a photograph then does not move its crop.
    """
    edges = []
    for inwards, axis in product((1, -1), (0, 1)):
        depth = hull[:, axis] * inwards
        near = _grown(Box(*cv2.boundingRect(hull[depth <= depth.min() + 1])), 2, step)
        strip = near.of(frame)
        start = near[axis] + (0 if inwards > 0 else strip.shape[1 - axis])
        edges.append(start + inwards * _dark_lines(strip, level, axis, inwards))
    left, top, right, bottom = edges
    return Box(left, top, max(1, right - left), max(1, bottom - top))


def _dark_lines(strip: Pixels, level: int, axis: int, inwards: int) -> int:
    """Count the lines before the first that crosses the field, not just noise or ringing."""
    dark = cv2.inRange(strip, _BLACK_PIXEL, _BLACK_PIXEL + level)
    unlit = cv2.reduce(dark, axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()[::inwards] // 255
    crossed = strip.shape[axis] - unlit >= SHORTEST_CHORD
    return first if crossed[first := int(crossed.argmax())] else len(crossed)


def _lens(frame: Pixels, area: Box, is_round: bool) -> Circle | None:
    step = -(-max(area[2:]) // _LENS_SIDE)
    if (found := find_lens(_thumbnail(area.of(frame), step), is_round)) is None:
        return None
    lens = Circle(area.x + found.x * step, area.y + found.y * step, found.radius * step)
    if found.radius < _LENS_SIDE / 5:  # too few thumbnail pixels to place it well
        closer = _around(lens._replace(radius=1.4 * lens.radius), frame)
        if max(closer[2:]) < 0.8 * max(area[2:]):
            return _lens(frame, closer, is_round) or lens
    return lens


def _around(circle: Circle, frame: Pixels) -> Box:
    corners = np.array(circle[:2]) + np.array([[-1], [1]]) * circle.radius
    start, end = np.rint(corners).astype(int).clip(0, frame.shape[1::-1])
    return Box(*start.tolist(), *(end - start).tolist())


def _within(frame: Pixels, box: Box, outline: Points) -> Pixels:
    mask = np.zeros((box.height, box.width), np.uint8)
    cv2.fillConvexPoly(mask, np.rint(outline - box[:2]).astype(np.int32), (1,))
    return np.asarray(cv2.copyTo(box.of(frame), mask), np.uint8)


def _missing(circle: Circle, box: Box) -> float:
    middle = box.x + (box.width - 1) / 2, box.y + (box.height - 1) / 2
    return float(max(abs(circle.x - middle[0]), abs(circle.y - middle[1])) / circle.radius)
