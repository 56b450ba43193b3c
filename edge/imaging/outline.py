"""The shape of a field of view, and the lens that a phone adapter sees the fundus through."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

Points = NDArray[Any]
"""Places in an image, shaped (points, 2), as x and y."""

WARM = 0.2  # the least warmth of a retina
NEUTRAL = 0.1  # the most warmth of a lens rim
_DIM = 24  # keeps the noise in dark pixels from passing for colour
_SMALLEST_LENS = 0.015  # of the area searched
_SMALLER_BY = 0.05  # than the area searched, on some side, for a lens to be worth cutting out
_CLUTTER = 0.02  # the least that is lit around a lens, as a share of its area
_DIRECTIONS = np.exp(2j * np.pi * np.arange(48) / 48)


class Circle(NamedTuple):
    x: float
    y: float
    radius: float

    def misses(self, points: Points) -> NDArray[np.float64]:
        """How far each point is from the circumference, in radii."""
        return np.asarray(np.abs(np.hypot(*(points - self[:2]).T) / self.radius - 1))

    def points(self, scale: float = 1) -> Points:
        """Evenly spaced points on the circumference of a concentric circle."""
        around = complex(self.x, self.y) + scale * self.radius * _DIRECTIONS
        return np.stack([around.real, around.imag], axis=1)


def fit_circle(hull: Points) -> Circle:
    """The circle through most corners of a convex hull. A straight cut adds no corners."""
    points = hull.astype(np.float64)
    terms, weights = np.c_[2 * points, np.ones(len(points))], np.ones((len(points), 1))
    squares = (points**2).sum(axis=1, keepdims=True)
    for _ in range(3):
        x, y, rest = np.linalg.lstsq(terms * weights, squares * weights, rcond=None)[0].ravel()
        circle = Circle(x, y, max(rest + x * x + y * y, 1) ** 0.5)
        weights = 1 / (1 + (circle.misses(points)[:, None] / 0.04) ** 2)
    return circle


def find_lens(area: NDArray[np.uint8], is_round: bool) -> Circle | None:
    """Find a warm disc within a rim that is not, in the thumbnail of a lit area.

    An area that `is_round` is usually the fundus itself, whose edge may fade to grey or blue. Only
    an abrupt change of colour is a rim there, since cutting off retina could hide disease.
    """
    red, green, blue = cv2.split(area)
    stronger = np.maximum(red, green).astype(np.float32)
    warmth = (stronger - blue) / (stronger + _DIM)
    warm = cv2.morphologyEx((warmth > WARM).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3)))
    count, labels, patches, _ = cv2.connectedComponentsWithStats(warm)
    size = np.array(area.shape[1::-1])
    largest_first = 1 + np.argsort(-patches[1:count, cv2.CC_STAT_AREA])
    for label in largest_first[: 1 if is_round else 3]:
        corner, extent, pixels = patches[label, :2], patches[label, 2:4], patches[label, 4]
        slack = max(*corner, *(size - corner - extent)) / size.max()
        if pixels < _SMALLEST_LENS * warm.size or slack < _SMALLER_BY:
            continue
        hull = cv2.convexHull(cv2.findNonZero((labels == label).view(np.uint8))).reshape(-1, 2)
        circle = fit_circle(hull)
        disc = np.pi * circle.radius**2
        y, x = np.nonzero(stronger > _DIM)
        lit_beyond = np.count_nonzero(np.hypot(x - circle.x, y - circle.y) > 1.08 * circle.radius)
        inner, outer, share = (0.96, 1.05, 0.7) if is_round else (0.8, 1.15, 0.5)
        inside, outside = (_along(warmth, circle.points(scale)) for scale in (inner, outer))
        if (
            np.mean(circle.misses(hull) < (0.04 if is_round else 0.08)) > 0.7
            and pixels > 0.6 * disc
            and lit_beyond > _CLUTTER * disc
            and np.mean((outside < NEUTRAL) & (inside - outside.clip(0) > WARM)) > share
        ):
            return circle
    return None


def _along(image: NDArray[Any], points: Points) -> NDArray[Any]:
    """The image's values at some points. One beyond the edge takes the edge's."""
    x, y = np.rint(points).astype(int).clip(0, np.array(image.shape[1::-1]) - 1).T
    return np.asarray(image[y, x])
