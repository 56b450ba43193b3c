"""The shape of a field of view, and the lens that a phone adapter sees the fundus through."""

from collections import Counter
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
        return np.asarray(
            np.abs(np.hypot(points[:, 0] - self.x, points[:, 1] - self.y) / self.radius - 1)
        )

    def points(self, scale: float = 1) -> Points:
        """Evenly spaced points on the circumference of a concentric circle."""
        around = complex(self.x, self.y) + scale * self.radius * _DIRECTIONS
        return np.stack([around.real, around.imag], axis=1)


class Patch(NamedTuple):
    """A connected part of a mask. Its `area` leaves out its holes."""

    area: float
    hull: Points
    contour: Points

    @property
    def solidity(self) -> float:
        return self.area / max(1, cv2.contourArea(self.hull))

    def is_round(self, circle: Circle) -> bool:
        """Whether it follows a circle, but for straight cuts."""
        near = circle.misses(self.hull) < 0.05 + 1 / circle.radius
        return len(self.hull) > 8 and bool(near.mean() > 0.8)


def patches(mask: NDArray[Any]) -> list[Patch]:
    """The largest three, in order. One may lie within the hole of another."""
    contours, links = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    areas: Counter[int] = Counter()
    for index, contour in enumerate(contours):
        around, area = int(links[0, index, 3]), round(cv2.contourArea(contour))
        areas[index if around < 0 else around] += area if around < 0 else -area
    return [
        Patch(area, cv2.convexHull(contours[n]).reshape(-1, 2), contours[n])
        for n, area in areas.most_common(3)
    ]


def fit_circle(hull: Points) -> Circle:
    """The circle through most corners of a convex hull. A straight cut adds no corners."""
    system = weighted = np.array(
        [(2 * x, 2 * y, 1, x * x + y * y) for x, y in hull.tolist()], float
    )
    for lap in range(3):
        solution = cv2.solve(weighted[:, :3], weighted[:, 3:], flags=cv2.DECOMP_SVD)[1]
        x, y, rest = solution.ravel().tolist()
        circle = Circle(x, y, max(rest + x * x + y * y, 1) ** 0.5)
        if lap < 2:
            weighted = system / (1 + (circle.misses(hull)[:, None] / 0.04) ** 2)
    return circle


def is_warm_at_its_edge(thumbnail: NDArray[np.uint8], circle: Circle) -> bool:
    """Whether a round area has the colour of retina all the way out, and so has no rim."""
    return bool(np.mean(warmth_of(_along(thumbnail, circle.points(0.96))) > WARM) > 0.5)


def find_lens(area: NDArray[np.uint8], is_round: bool) -> Circle | None:
    """Find a warm disc within a rim that is not, in the thumbnail of a lit area.

    An area that `is_round` is usually the fundus itself, whose edge may fade to grey or blue. Only
    an abrupt change of colour is a rim there, since cutting off retina could hide disease.
    """
    warmth = warmth_of(area)
    warm = cv2.morphologyEx((warmth > WARM).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3)))
    size = np.array(area.shape[1::-1])
    for pixels, hull, _ in patches(warm)[: 1 if is_round else None]:
        slack = max(*hull.min(axis=0), *(size - 1 - hull.max(axis=0))) / size.max()
        if pixels < _SMALLEST_LENS * warm.size or slack < _SMALLER_BY:
            continue
        circle = fit_circle(hull)
        disc = np.pi * circle.radius**2
        lit = (np.maximum(area[..., 0], area[..., 1]) > _DIM).view(np.uint8)
        cv2.fillConvexPoly(lit, np.rint(circle.points(1.08)).astype(np.int32), (0,))
        inner, outer, share = (0.96, 1.05, 0.7) if is_round else (0.8, 1.15, 0.5)
        inside, outside = (_along(warmth, circle.points(scale)) for scale in (inner, outer))
        if (
            np.mean(circle.misses(hull) < (0.04 if is_round else 0.08)) > 0.7
            and pixels > 0.6 * disc
            and np.count_nonzero(lit) > _CLUTTER * disc
            and np.mean((outside < NEUTRAL) & (inside - outside.clip(0) > WARM)) > share
        ):
            return circle
    return None


def warmth_of(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    stronger = np.maximum(pixels[..., 0], pixels[..., 1]).astype(np.float32)
    return np.asarray((stronger - pixels[..., 2]) / (stronger + _DIM), np.float32)


def _along(image: NDArray[Any], points: Points) -> NDArray[Any]:
    """The image's values at some points. One beyond the edge takes the edge's."""
    x, y = np.rint(points).astype(int).clip(0, np.array(image.shape[1::-1]) - 1).T
    return np.asarray(image[y, x])
