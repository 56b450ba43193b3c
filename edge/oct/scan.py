"""An OCT examination as every reader gives it: B-scans, each with its place on the fundus."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eyedge.errors import ImageError
from eyedge.imaging.origin import Eye as Eye
from eyedge.imaging.origin import eye_named
from eyedge.oct.feed import Grey

Pattern = Literal["circle", "line", "radial", "raster"]
Array = NDArray[np.float64]
Points = NDArray[np.float64]
"""Shaped (points, 2), in millimetres: to the right and down, as a fundus camera sees them."""

MOST_SCANS, MOST_VOXELS = 2048, 2**30
_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class Given:
    """What the user states, for the files that do not. docs/oct.md explains each."""

    eye: Eye | None = None
    pattern: Pattern | None = None
    depth_um: float | None = None
    across_um: float | None = None
    between_um: float | None = None
    localiser_um: float | None = None
    mm_per_degree: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, int | float) and not 0 < value < np.inf:
                raise ImageError(f"{name} is {value:g}, and must be above 0")
        if self.eye not in (None, *get_args(Eye)) or self.pattern not in (None, *get_args(Pattern)):
            raise ImageError(
                f"the eye is one of {get_args(Eye)}, the pattern of {get_args(Pattern)}"
            )

    def eye_of(self, code: str) -> Eye:
        """The eye, from a file's own code for it if it has one."""
        own = eye_named(code)
        if own and self.eye not in (None, own):
            raise ImageError(f"is of the {own} eye, and the {self.eye} was given")
        return needed(own or self.eye, "which eye it is of", "eye")

    def millimetres(self, name: str) -> float:
        """One of the lengths in micrometres."""
        return float(needed(getattr(self, name), "its scale", name)) / 1000


def needed(value: _T | None, what: str, option: str) -> _T:
    if value is None:
        raise ImageError(f"does not say {what}: give --{option.replace('_', '-')}")
    return value


@dataclass(frozen=True, eq=False)
class BScan:
    """`path` has each column's place, and `depth` is the millimetres from one row to the next.

    `boundaries` has any of the device's own `ilm`, `rnfl` and `bm`, in rows, with NaN for gaps.
    """

    pixels: Grey
    path: Points
    depth: float
    boundaries: Mapping[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.pixels.ndim != 2 or min(self.pixels.shape) < 16:
            raise ImageError(f"has a B-scan of {self.pixels.shape} pixels, and needs 16 each way")
        if any(
            len(each) != self.pixels.shape[1] for each in (self.path, *self.boundaries.values())
        ):
            raise ImageError("has positions or boundaries that do not match its B-scans' width")
        # Wide enough for any device, and narrow enough to catch millimetres given for micrometres.
        for name, size, least, most in (("deep", self.depth, 0.5, 20), ("wide", self.step, 1, 100)):
            if not least <= 1000 * size <= most:
                raise ImageError(
                    f"its pixels would be {1000 * size:.3g} µm {name}; wanted {least} to {most}"
                )

    @property
    def step(self) -> float:
        """Millimetres from one column to the next."""
        return float(np.hypot(*np.diff(self.path, axis=0).T).mean())

    @property
    def centre(self) -> Array:
        return np.asarray(self.path.mean(axis=0), np.float64)

    @property
    def diameter(self) -> float | None:
        """That of a circle scan. Any other has none."""
        radii = np.hypot(*(self.path - self.centre).T)
        return 2 * float(radii.mean()) if np.ptp(radii) < 0.1 * radii.mean() else None

    def from_temporal(self, eye: Eye) -> Grey:
        """A circle scan's pixels, from temporal through superior."""
        angles = (angles_of(self.path - self.centre, eye) + 0.01) % 360
        return np.ascontiguousarray(self.pixels[:, np.argsort(angles)])


@dataclass(frozen=True, eq=False)
class Scans:
    """One examination of one eye. `series` tells it from any others in the same file."""

    eye: Eye
    bscans: Sequence[BScan]
    patient_id: str | None = None
    series: str | None = None

    def __post_init__(self) -> None:
        if not self.bscans:
            raise ImageError("has no B-scans")

    @property
    def usual_circle(self) -> BScan | None:
        """The circle scan nearest in size to the 3.4 or 3.5 mm that devices report on."""
        circles = [scan for scan in self.bscans if scan.diameter]
        return min(circles, key=lambda scan: abs((scan.diameter or 0) - 3.45), default=None)


def check_count(scans: int, rows: int, columns: int) -> None:
    """Refuse an examination by its header, before any memory is spent on it."""
    if not 0 < scans <= MOST_SCANS or scans * rows * columns > MOST_VOXELS:
        raise ImageError(
            f"has {scans} B-scans of {rows} x {columns} pixels; "
            f"the limits are {MOST_SCANS} B-scans and {MOST_VOXELS:,} pixels"
        )


def angles_of(offsets: Points, eye: Eye) -> Array:
    """Degrees from temporal through superior. A right eye's temporal side is on the left."""
    across = -offsets[:, 0] if eye == "right" else offsets[:, 0]
    return np.asarray(np.degrees(np.arctan2(-offsets[:, 1], across)) % 360, np.float64)


def line(start: ArrayLike, end: ArrayLike, columns: int) -> Points:
    """The path of a straight scan. Its ends are the outer edges of its first and last columns."""
    shares = (np.arange(columns)[:, None] + 0.5) / columns
    return np.asarray(start + shares * np.subtract(end, start), np.float64)


def circle(centre: ArrayLike, start: ArrayLike, columns: int) -> Points:
    """The path of a circle scan, which sets off upwards from `start`."""
    first = complex(*np.subtract(start, centre))
    turns = np.arange(columns) / columns * (1 if first.real < 0 else -1)
    around = first * np.exp(2j * np.pi * turns)
    return np.asarray(np.add(centre, np.column_stack([around.real, around.imag])), np.float64)


def placed(pictures: Sequence[Grey], given: Given, eye: Eye, depth: float) -> list[BScan]:
    """B-scans that have only the pattern and the scale that were given."""
    pattern, across = (
        needed(given.pattern, "its pattern", "pattern"),
        given.millimetres("across_um"),
    )
    scans = []
    for number, pixels in enumerate(pictures):
        half = across * (columns := pixels.shape[1]) / 2
        if pattern == "circle":
            path = circle((0, 0), ((-half if eye == "right" else half) / np.pi, 0), columns)
        elif pattern == "raster":
            down = number * given.millimetres("between_um")
            path = line((0, down), (2 * half, down), columns)
        else:
            turn = np.pi * number / len(pictures) * (pattern == "radial")
            end = half * np.array([np.cos(turn), -np.sin(turn)])
            path = line(-end, end, columns)
        scans.append(BScan(pixels, path, depth))
    return scans
