"""An optic nerve head whose every measurement has a closed form."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image

from eyedge import OctAnalyser

RNFL, BM, LAMINA, VESSEL, BETA, GAMMA = 1, 2, 4, 5, 8, 9  # as in the legend `oct-onh`


@dataclass(frozen=True)
class Phantom:
    """Bruch's membrane is a plane, with an elliptical opening. The surface is a cone within it.

    Lengths are millimetres, x is to the right and y down.
    """

    eye: str = "right"
    centre: tuple = (0.0, 0.0)
    tilt: tuple = (0.0, 0.0)
    axes: tuple = (0.9, 0.9)
    cup: float = 0.5  # the radius at which the cone crosses the plane
    slope: float = 0.7
    height: float = 0.45  # of the retina
    lamina: float = 0.5
    atrophy: float = 0.0  # the width of a ring of it

    def rnfl(self, degrees):
        """From temporal through superior. It differs on every side."""
        turn = np.radians(degrees)
        return 0.11 - 0.03 * np.cos(2 * turn) + 0.02 * np.sin(turn) - 0.012 * np.cos(turn)

    def rim(self, degrees):
        """The distance from the edge of a round opening to the cone, in the radial section."""
        turn, side = np.radians(degrees), -1 if self.eye == "right" else 1
        outward = self.tilt[0] * side * np.cos(turn) - self.tilt[1] * np.sin(turn)
        return self.slope * (self.axes[0] - self.cup) / np.hypot(1, self.slope - outward)

    def mask(self, path, rows, depth):
        x, y = (np.asarray(path) - self.centre).T
        radius, plane = np.hypot(x, y), 1.0 + self.tilt[0] * x + self.tilt[1] * y
        degrees = np.degrees(np.arctan2(-y, -x if self.eye == "right" else x))
        surface = plane - np.minimum(self.slope * (radius - self.cup), self.height)
        outside = np.hypot(x / self.axes[0], y / self.axes[1]) > 1
        z, mask = (np.arange(rows)[:, None] + 0.5) * depth, np.zeros((rows, len(x)), np.uint8)
        mask[(z > surface) & (z < surface + self.rnfl(degrees))] = RNFL
        membrane = (np.abs(z - plane) < 0.6 * depth) & outside
        mask[membrane] = BM
        mask[membrane & (radius < self.axes[0] + self.atrophy)] = BETA
        mask[(np.abs(z - plane - self.lamina) < 0.012) & (radius < 0.4)] = LAMINA
        return mask


def mean_of(function, start, end):
    """In micrometres, between two angles."""
    return 1000 * function(np.linspace(start, start + ((end - start) % 360 or 360), 2001)).mean()


def grid(count, columns, wide=6.0, high=6.0):
    """The paths of a raster's B-scans, about the origin."""
    x, y = (
        (np.arange(n) + 0.5) * size / n - size / 2 for n, size in ((columns, wide), (count, high))
    )
    return [np.column_stack([x, np.full(columns, down)]) for down in y]


def save_pictures(folder, pictures):
    folder.mkdir(parents=True)
    for number, pixels in enumerate(pictures):
        Image.fromarray(pixels).save(folder / f"scan_{number}.png", compress_level=1)
    return folder


def save_star(folder, draw, columns=768, length=4.5):
    """24 radials and three circles, as a Spectralis takes them. A localiser pixel is 10 µm."""
    places, pictures, shares = [], [], (np.arange(columns)[:, None] + 0.5) / columns
    for turn in np.radians(np.arange(24) * 7.5 + 2):
        end = length / 2 * np.array([np.sin(turn), -np.cos(turn)])
        places.append(
            {k: dict(zip("xy", 100 * s * end, strict=True)) for k, s in (("start", -1), ("end", 1))}
        )
        pictures.append(draw(end * (2 * shares - 1), False))
    for diameter in (4.1, 3.5, 4.7):
        turns = np.pi + 2 * np.pi * np.arange(columns) / columns
        places.append({"centre": {"x": 0, "y": 0}, "radius": 50 * diameter, "start_angle": np.pi})
        pictures.append(draw(diameter / 2 * np.column_stack([np.cos(turns), np.sin(turns)]), True))
    (save_pictures(folder, pictures) / "locations.json").write_text(json.dumps(places))
    return folder


@pytest.fixture(scope="session")
def analyser():
    with OctAnalyser() as opened:
        yield opened
