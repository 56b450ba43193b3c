"""Average a measurement around the disc: globally, and by quadrant, sector and clock hour."""

import msgspec
import numpy as np

from eyedge.oct.scan import Array

QUADRANTS = {"T": (315, 45), "S": (45, 135), "N": (135, 225), "I": (225, 315)}
"""Degrees from temporal through superior, as are those of the sectors and hours."""

SECTORS = {
    "T": (310, 40),
    "TS": (40, 80),
    "NS": (80, 120),
    "N": (120, 230),
    "NI": (230, 270),
    "TI": (270, 310),
}
HOURS = {str(hour): (75 + 30 * hour, 105 + 30 * hour) for hour in range(1, 13)}
ANGLES = (np.arange(1440) + 0.5) / 4
_LEAST_OF_ALL, _LEAST_OF_PART = 0.8, 0.5  # that must have been measured
_WIDEST_STEP = 31  # degrees between samples


class Profile(msgspec.Struct):
    """Means in micrometres. A part of which under half was measured is None."""

    mean: float = msgspec.field(name="global")
    quadrants: dict[str, float | None]
    sectors: dict[str, float | None]
    hours: dict[str, float | None]
    diameter_mm: float | None


def around(angles: Array, values: Array) -> Array:
    """The values at each of `ANGLES`, with NaN wherever the nearest sample is missing."""
    known = np.isfinite(values)
    if not known.any() or np.diff(np.sort(angles), append=angles.min() + 360).max() > _WIDEST_STEP:
        return np.full(len(ANGLES), np.nan)
    filled = np.interp(ANGLES, angles[known], values[known], period=360)
    return np.where(np.interp(ANGLES, angles, known, period=360) >= 0.5, filled, np.nan)


def profile(curve: Array, diameter: float | None = None) -> Profile | None:
    """From millimetres at each of `ANGLES`. None if too much of the way round is missing."""
    if (known := np.isfinite(curve)).mean() < _LEAST_OF_ALL:
        return None
    filled = 1000 * np.interp(ANGLES, ANGLES[known], curve[known], period=360)

    def means(parts: dict[str, tuple[int, int]]) -> dict[str, float | None]:
        inside = {
            k: (ANGLES - start) % 360 < (end - start) % 360 for k, (start, end) in parts.items()
        }
        return {
            name: round(float(filled[own].mean()), 1)
            if known[own].mean() >= _LEAST_OF_PART
            else None
            for name, own in inside.items()
        }

    parts = means(QUADRANTS), means(SECTORS), means(HOURS)
    return Profile(round(float(filled.mean()), 1), *parts, diameter and round(diameter, 2))
