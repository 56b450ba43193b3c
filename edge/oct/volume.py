"""Measurements on a raster of B-scans, seen from the front as maps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from eyedge.oct import rim
from eyedge.oct.layers import Layers
from eyedge.oct.scan import Array, BScan, Points, line

RINGS_MM = ((1, 2.5), (1, 1.2), (1.5, 1.7), (2, 2.2))
_WIDEST_GAP_MM = 0.13  # between B-scans
_RADIALS, _RADIAL_MM, _RADIAL_SAMPLES, _CIRCLE_SAMPLES = 24, 4, 500, 400
_SPECK, _BAND = 7, 10  # pixels
_HARMONICS = 4


class Opening(NamedTuple):
    """The A-scans with no membrane, points on their outline, and the ellipse that fits those."""

    inside: NDArray[np.bool_]
    outline: Points
    ellipse: rim.Ellipse

    def holds(self, places: Points) -> NDArray[np.bool_]:
        """By a smooth outline, since A-scans lie too far apart for its steps to place a rim."""
        own, asked = ((each - self.ellipse.centre) @ [1, 1j] for each in (self.outline, places))

        def waves(offsets: NDArray[Any]) -> Array:
            turns = np.outer(np.angle(offsets), np.arange(_HARMONICS + 1))
            return np.hstack([np.cos(turns), np.sin(turns[:, 1:])], dtype=np.float64)

        fit = np.linalg.lstsq(waves(own), np.abs(own), rcond=None)[0]
        return np.asarray(np.abs(asked) < waves(asked) @ fit)


@dataclass(frozen=True, eq=False)
class Volume:
    """`places` is shaped (scans, columns, 2). `axes` has a column's step, then a scan's."""

    places: Array
    axes: Array
    layers: Sequence[Layers]

    @classmethod
    def of(cls, scans: Sequence[BScan], layers: Sequence[Layers]) -> "Volume | None":
        """None unless the scans are parallel, evenly spaced, and close enough to map a disc."""
        if len(scans) < 16 or len({len(scan.path) for scan in scans}) > 1:
            return None
        places = np.array([scan.path for scan in scans])
        axes = np.array([np.diff(places, axis=axis).mean(axis=(0, 1)) for axis in (1, 0)])
        grid = np.indices(places.shape[:2])[::-1].transpose(1, 2, 0) @ axes
        apart = abs(np.linalg.det(axes)) / max(np.hypot(*axes[0]), 1e-9)
        stray = np.abs(places - places.mean(axis=(0, 1)) - grid + grid.mean(axis=(0, 1))).max()
        return cls(places, axes, layers) if stray < apart <= _WIDEST_GAP_MM else None

    @property
    def cell(self) -> float:
        """The area of an A-scan."""
        return float(abs(np.linalg.det(self.axes)))

    def map(self, name: str) -> Array:
        """One field of the layers, shaped (scans, columns)."""
        return np.array([getattr(each, name) for each in self.layers])

    def opening(self) -> Opening | None:
        """The largest region with no membrane whose centroid is in the middle half."""
        speck = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_SPECK, _SPECK))
        absent = cv2.morphologyEx(
            np.isnan(self.map("membrane")).view(np.uint8), cv2.MORPH_OPEN, speck
        )
        count, pieces, facts, centroids = cv2.connectedComponentsWithStats(absent, connectivity=4)
        size = np.array(absent.shape[::-1])
        central = [
            number
            for number in range(1, count)
            if (np.abs(centroids[number] / size - 0.5) < 0.25).all()
            and (facts[number, :2] > 0).all()
            and (facts[number, :2] + facts[number, 2:4] < size).all()
        ]
        inside = pieces == max(central, key=lambda n: facts[n, cv2.CC_STAT_AREA], default=-1)
        if (
            not rim.OPENING_MM[0]
            <= 2 * np.sqrt(inside.sum() * self.cell / np.pi)
            <= rim.OPENING_MM[1]
        ):
            return None
        outline = [
            self.places[:-1, :-1][np.diff(inside, axis=axis)[: size[1] - 1, : size[0] - 1]]
            + step / 2
            for axis, step in zip((1, 0), self.axes, strict=True)
        ]
        return Opening(inside, points := np.concatenate(outline), rim.fit_ellipse(points))

    def circle(self, centre: Array, diameter: float) -> tuple[Points, Array]:
        """Places on a circle, as offsets from its centre, and the RNFL at the nearest A-scans."""
        turns = 2 * np.pi * (np.arange(_CIRCLE_SAMPLES) + 0.5) / _CIRCLE_SAMPLES
        offsets = diameter / 2 * np.column_stack([np.cos(turns), np.sin(turns)])
        return offsets, self.sample(self.map("rnfl"), centre + offsets, cv2.INTER_NEAREST)

    def rings(self, centre: Array) -> dict[str, float | None]:
        """The mean RNFL in micrometres, between two radii, if the volume has nearly all of that."""
        radii, rnfl = np.linalg.norm(self.places - centre, axis=2), self.map("rnfl")
        found: dict[str, float | None] = {}
        for inner, outer in RINGS_MM:
            known = rnfl[(radii >= inner) & (radii < outer) & np.isfinite(rnfl)]
            whole = len(known) * self.cell >= 0.9 * np.pi * (outer**2 - inner**2)
            found[f"{inner:g}-{outer:g}"] = round(1000 * float(known.mean()), 1) if whole else None
        return found

    def margins(self, opening: Opening) -> list[rim.Margin]:
        """The ends of the opening on radial sections through its centre."""
        edge, surface, found = _spread(self.map("edge")), self.map("surface"), []
        for turn in np.pi * np.arange(_RADIALS) / _RADIALS:
            reach = _RADIAL_MM / 2 * np.array([np.cos(turn), np.sin(turn)])
            centre = opening.ellipse.centre
            path = line(centre - reach, centre + reach, _RADIAL_SAMPLES)
            section = np.where(opening.holds(path), np.nan, self.sample(edge, path))
            found += rim.margins(path, section, self.sample(surface, path))
        return found

    def plane(self, opening: Opening) -> tuple[Array, float]:
        """The depth at each A-scan of the plane of the opening, and the cosine of its tilt."""
        membrane, reach = self.map("membrane"), np.ones((_BAND + 1, _BAND + 1))
        band = cv2.dilate(opening.inside.view(np.uint8), reach).view(bool) & np.isfinite(membrane)
        terms = np.dstack([self.places, np.ones(membrane.shape)])
        fit = np.linalg.lstsq(terms[band], membrane[band], rcond=None)[0]
        return terms @ fit, float(1 / np.sqrt(1 + fit[0] ** 2 + fit[1] ** 2))

    def sample(self, values: NDArray[Any], at: Points, how: int = cv2.INTER_LINEAR) -> Array:
        """A map's values at those places, and NaN beyond its edges."""
        cells = ((at - self.places[0, 0]) @ np.linalg.inv(self.axes)).astype(np.float32)
        found = cv2.remap(values.astype(np.float32), cells[None], None, how, borderValue=(np.nan,))
        return np.asarray(found[0], np.float64)


def _spread(values: Array) -> Array:
    """Carry a map a few cells into its gaps, so that it can be sampled at their very edge."""
    for _ in range(3):
        known = np.isfinite(values)
        sums, counts = (cv2.blur(each, (3, 3)) for each in (np.nan_to_num(values), known * 1.0))
        values = np.where(known, values, sums / np.where(counts > 0.05, counts, np.nan))
    return values
