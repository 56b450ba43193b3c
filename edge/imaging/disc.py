"""Find the optic disc in a fundus, and cut it out.

Exudates and glare can be brighter than the disc. It is the one bright place that the large vessels
run up and down from, and the one with a round edge.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from eyedge.imaging.fundus import LIT_MARGIN, Pixels, brightness

CROP = 0.27
"""The side of a disc crop over the fundus's diameter: about two discs, at a field of 45 degrees."""

_SIDE = 256  # every length below is in pixels of a fundus this far across
_RADIUS = 19
_RADII = np.arange(13, 31, 2, dtype=np.float32)
_STEPS = np.arange(-14, 15, 2)
_MOVES = (_STEPS[:, None] + 1j * _STEPS).ravel().astype(np.complex64)
_RAYS = np.exp(2j * np.pi * (np.arange(32) + 0.5) / 32).astype(np.complex64)
_FAINTEST = 0.045

_Plane = NDArray[Any]


class Disc(NamedTuple):
    """Its centre and size, in pixels."""

    x: float
    y: float
    diameter: float


def find_disc(fundus: Pixels) -> Disc | None:
    """The disc, or None if nothing in the picture is enough like one."""
    height, width = fundus.shape[:2]
    scale = _SIDE / max(height, width)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    doubled = cv2.resize(fundus, (2 * size[0], 2 * size[1]))
    small = np.asarray(cv2.resize(doubled, size, interpolation=cv2.INTER_AREA), np.uint8)
    lit = (brightness(small) > LIT_MARGIN).view(np.uint8)
    inside = cv2.erode(lit, np.ones((9, 9)), borderValue=(0,)).astype(np.float32)
    if inside.sum() < 0.1 * _SIDE**2:
        return None
    red, green = (np.log(small[..., n] + np.float32(12)) for n in (0, 1))
    closed = [cv2.morphologyEx(plane, cv2.MORPH_CLOSE, np.ones((7, 7))) for plane in (red, green)]
    light = (closed[0] + closed[1]) / 2
    likeness = _brighter(light, inside) * _crossed(green, closed[1], inside)
    likeness *= cv2.resize(inside, likeness.shape[::-1])
    # Cameras are aimed at the macula or the disc, and either puts the disc near the middle row.
    likeness *= np.exp(-(np.linspace(-0.7, 0.7, len(likeness), dtype=np.float32)[:, None] ** 2))
    edges, found = _edges(light, inside), []
    for peak, rough in _peaks(likeness):
        roundness, centre, radius = _outline(edges, rough)
        found.append((peak * roundness**0.5, centre, radius))
    strength, centre, radius = max(found, key=lambda each: each[0], default=(0, 0j, 0))
    if not strength > _FAINTEST:
        return None
    x, y = (np.array([centre.real, centre.imag]) + 0.5) / scale - 0.5
    return Disc(float(x), float(y), 2 * radius / scale)


def crop_disc(fundus: Pixels, disc: Disc) -> Pixels:
    """A square about the disc, black where it leaves the picture."""
    side = max(1, round(CROP * max(fundus.shape[:2])))
    left, top = (round(at - (side - 1) / 2) for at in disc[:2])
    crop = np.zeros((side, side, 3), np.uint8)
    part = fundus[max(0, top) : top + side, max(0, left) : left + side]
    crop[max(0, -top) :, max(0, -left) :][: len(part), : part.shape[1]] = part
    return crop


def _mean(plane: _Plane, inside: _Plane, across: float, down: float | None = None) -> _Plane:
    """A local mean of what is within the field, at a quarter of the size."""
    size = max(1, plane.shape[1] // 4), max(1, len(plane) // 4)
    both = cv2.resize(cv2.merge([plane * inside, inside]), size, interpolation=cv2.INTER_AREA)
    both = cv2.GaussianBlur(both, (0, 0), across / 4, sigmaY=(down or across) / 4, borderType=0)
    return np.asarray(both[..., 0] / (both[..., 1] + 0.05), np.float32)


def _brighter(light: _Plane, inside: _Plane) -> _Plane:
    centred = light - np.float32(np.median(light[::4, ::4][inside[::4, ::4] > 0]))
    contrast = _mean(centred, inside, 0.4 * _RADIUS) - _mean(centred, inside, 1.5 * _RADIUS)
    return np.asarray(np.sqrt(np.tanh(contrast.clip(0) / 0.25)))


def _crossed(green: _Plane, closed: _Plane, inside: _Plane) -> _Plane:
    """How strongly dark lines run up and down through each place, and on above and below it."""
    along = cv2.blur(green, (1, 5))
    upright = cv2.morphologyEx(along, cv2.MORPH_BLACKHAT, np.ones((1, 7)))
    # The gaps between exudates are dark lines too, but no darker than the retina around them.
    below = cv2.blur(green, (31, 31)) - along
    usual = _mean(upright, inside, _SIDE).mean() + 1e-3
    upright = np.tanh((upright / usual - 1).clip(0) / 6)
    vessels = upright * np.tanh(below.clip(0) / (2 * usual))
    near = _mean(upright, inside, 0.5 * _RADIUS, 0.8 * _RADIUS)
    far = _mean(vessels, inside, 0.8 * _RADIUS, 0.8 * _RADIUS)
    reach = round(1.8 * _RADIUS / 4)
    padded = np.pad(far, ((reach, reach), (0, 0)), "edge")
    return np.asarray(near * (padded[: -2 * reach] * padded[2 * reach :]) ** 0.5, np.float32) ** 0.5


def _peaks(likeness: _Plane) -> Iterator[tuple[float, complex]]:
    """The best place, and its close rivals."""
    best = likeness.max()
    for _ in range(3):
        _, peak, _, place = cv2.minMaxLoc(likeness)
        if peak > 0.6 * best:
            yield peak, complex(*place) * 4 + 1.5 + 1.5j
            cv2.circle(likeness, place, _RADIUS // 4 + 1, (0,), -1)


def _edges(light: _Plane, inside: _Plane) -> NDArray[np.complex64]:
    """The way in which the light rises, with a length that nears 1 at any clear edge."""
    smooth = cv2.GaussianBlur(light, (0, 0), 1.5)
    across, down = (cv2.Sobel(smooth, -1, *axis) * inside for axis in ((1, 0), (0, 1)))
    length = cv2.magnitude(across, down) + np.float32(0.12)
    return np.asarray(cv2.merge([across / length, down / length]).view(np.complex64)[..., 0])


def _outline(edges: NDArray[np.complex64], rough: complex) -> tuple[float, complex, float]:
    """The circle near `rough` across which the light falls most steadily, and how steadily."""
    points = rough + _MOVES[:, None, None] + _RADII[:, None] * _RAYS
    rows = np.rint(points.imag).astype(np.intp).clip(0, len(edges) - 1)
    columns = np.rint(points.real).astype(np.intp).clip(0, edges.shape[1] - 1)
    votes = -(edges[rows, columns] @ _RAYS.conj()).real / len(_RAYS)
    votes *= np.exp(-(np.abs(_MOVES[:, None] / 28) ** 2) - (np.log(_RADII / _RADIUS) / 0.7) ** 2)
    move, radius = np.unravel_index(votes.argmax(), votes.shape)
    return max(float(votes.max()), 0), rough + complex(_MOVES[move]), float(_RADII[radius])
