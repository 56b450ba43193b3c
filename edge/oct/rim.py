"""The opening in Bruch's membrane (BMO) and the rim's minimum width (MRW), on radial sections."""

from typing import NamedTuple

import cv2
import numpy as np

from eyedge.oct.scan import Array, Points

OPENING_MM = (0.5, 4.0)  # across; anything else is a shadow or a failure, and not a disc
_ISLAND = 5  # columns: fewer of membrane within the opening are noise


class Margin(NamedTuple):
    """One end of the opening on one section.

    `end` is that point and `nearest` the surface's nearest to it, as (along, deep) in millimetres.
    """

    place: Array
    end: Array
    nearest: Array

    @property
    def width(self) -> float:
        return float(np.hypot(*(self.nearest - self.end)))


class Ellipse(NamedTuple):
    centre: Array
    area: float


def margins(path: Points, edge: Array, surface: Array) -> list[Margin]:
    """Both ends of the longest run of columns with no membrane, if it could be an opening."""
    absent = np.pad(np.isnan(edge), _ISLAND)[None].astype(np.uint8)
    closed = cv2.morphologyEx(absent, cv2.MORPH_CLOSE, np.ones((1, _ISLAND)))[0, _ISLAND:-_ISLAND]
    turns = np.flatnonzero(np.diff(closed, prepend=0, append=0)).reshape(-1, 2)
    runs = [(first, end) for first, end in turns.tolist() if first > 0 and end < len(edge)]
    first, end = max(runs, key=lambda run: run[1] - run[0], default=(0, 0))
    step = float(np.hypot(*(path[1] - path[0])))
    if not OPENING_MM[0] <= (end - first) * step <= OPENING_MM[1]:
        return []
    along, middle, found = (np.arange(len(edge)) + 0.5) * step, (first + end) // 2, []
    for outside, inside, side in (
        (first - 1, first, slice(middle + 1)),
        (end, end - 1, slice(middle, None)),
    ):
        point = np.array([along[[outside, inside]].mean(), edge[outside]])
        nearest = _nearest(point, np.column_stack([along, surface])[side])
        found.append(Margin(path[[outside, inside]].mean(axis=0), point, nearest))
    return found


def fit_ellipse(points: Points) -> Ellipse:
    middle = points.mean(axis=0)
    centre, axes, _ = cv2.fitEllipseDirect(((points - middle) * 1000).astype(np.float32))
    return Ellipse(middle + np.array(centre) / 1000, np.pi * axes[0] * axes[1] / 4e6)


def _nearest(point: Array, line: Points) -> Array:
    """The nearest point of a line. It is NaN if a gap in the line might hide a nearer one."""
    starts, steps = line[:-1], np.diff(line, axis=0)
    shares = (((point - starts) * steps).sum(axis=1) / (steps**2).sum(axis=1)).clip(0, 1)
    closest = starts + shares[:, None] * steps
    distances = np.nan_to_num(np.hypot(*(closest - point).T), nan=np.inf)
    best = int(distances.argmin())
    beside_gap = np.isinf(distances[max(0, best - 1) : best + 2]).any()
    return np.full(2, np.nan) if beside_gap else closest[best]
