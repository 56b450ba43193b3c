"""Make a training photograph look as if a handheld camera had taken it."""

from collections.abc import Callable

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from eyedge.evaluation import cameras
from eyedge.evaluation.artefacts import Rng
from eyedge.export.golden import paint_lesions
from eyedge.imaging import Pixels, Subject

_CHANCES = {
    "sheen": 0.25,
    "haze": 0.25,
    "vignette": 0.35,
    "glare": 0.15,
    "reflections": 0.35,
    "soft_focus": 0.25,
    "dust": 0.5,
    "exposure": 0.7,
    "colour_cast": 0.75,
    "noise": 0.25,
    "sharpening": 0.45,
    "compression": 0.2,
}
# These do not depend on the field's shape, so they suit a disc or a B-scan too.
_EVEN = {"haze", "soft_focus", "exposure", "colour_cast", "noise", "sharpening", "compression"}
_LEFT_CLEAN = 0.12  # the share of photographs that are only reframed


def add_artefacts(framed: Pixels, rng: Rng, view: Subject = "fundus") -> Pixels:
    """Add a few of what cameras add. They move nothing, so it still lines up with the original."""
    if rng.random() < _LEFT_CLEAN:
        return framed
    chosen = [name for name in cameras.ARTEFACTS if rng.random() < _CHANCES[name]]
    chosen = [name for name in chosen if view == "fundus" or name in _EVEN]
    spoilt = cameras.apply(framed, [(name, rng.uniform(0.25, 1.15)) for name in chosen], rng)
    return spoilt[..., [1, 1, 1]] if view == "circle" else spoilt


def resaved(pixels: Pixels, rng: Rng) -> Pixels:
    """A copy that looks the same: through a good JPEG, and perhaps cropped a pixel differently."""
    moved = np.roll(pixels, rng.integers(-1, 2, 2) * rng.integers(2), axis=(0, 1))
    chroma = str(rng.choice(["420", "444"]))
    coded = simplejpeg.encode_jpeg(moved, int(rng.integers(85, 97)), "RGB", chroma)
    return np.asarray(simplejpeg.decode_jpeg(coded), np.uint8)


def add_lesions(framed: Pixels, rng: Rng) -> Pixels:
    """Paint on haemorrhages and exudates, so that not every tidy spot is taken for dust."""
    if rng.random() < 0.4:
        painted = paint_lesions(framed, int(rng.integers(2**31)), rng.uniform(0.5, 2.5))
        share = rng.uniform(0.6, 1)
        changed = cv2.addWeighted(painted, share, framed, 1 - share, 0)
    else:
        blood = _blots(len(framed), int(rng.integers(6, 60)), rng.uniform(2, 12), 0.2, rng)
        absorbed = rng.uniform(0.25, 0.6) * np.array([rng.uniform(0.2, 0.6), 1, 0.9], np.float32)
        fat = _blots(len(framed), int(rng.integers(-30, 80)), rng.uniform(1.5, 6), 0.06, rng)
        yellow = rng.uniform(0.3, 1) * np.array([60, 80, rng.uniform(0, 35)], np.float32)
        changed = cv2.convertScaleAbs(framed * (1 - blood * absorbed) + fat * yellow)
    return cameras.within_fundus(changed, framed)


def _blots(side: int, count: int, largest: float, spread: float, rng: Rng) -> NDArray[np.float32]:
    """The opacity of ragged spots in three clusters, with lengths as on a fundus 512 across."""
    opacity, clusters = np.zeros((side, side), np.float32), rng.uniform(0.25, 0.75, (3, 2))
    for _ in range(count):
        centre = rng.normal(clusters[rng.integers(3)], spread) * side
        radius = largest ** rng.random() * side / 512
        for _ in range(rng.integers(1, 4)):
            place = rng.normal(centre, 0.6 * radius).astype(int).tolist()
            axes = np.ceil(rng.uniform(0.5, 1, 2) * radius).astype(int).tolist()
            cv2.ellipse(
                opacity, place, axes, rng.uniform(0, 180), 0, 360, (rng.uniform(0.6, 1),), -1
            )
    softened = cv2.GaussianBlur(opacity, (0, 0), rng.uniform(0.6, 1.5) * side / 512)
    return np.asarray(softened[..., None], np.float32)


def reframe(square: Pixels, rng: Rng) -> Pixels:
    """Turn and mirror a fundus, and see it through another camera's field stop.

    The field is sometimes narrower, and sometimes cut above and below by the sensor's edges.
    """
    zoom = rng.uniform(1.08, 1.35) if rng.random() < 0.2 else rng.uniform(0.9, 1.08)
    side = len(square)
    middle = (side - 1) / 2
    moved = np.asarray(cv2.getRotationMatrix2D((middle, middle), rng.normal(0, 12), zoom), float)
    moved[:, 2] += rng.uniform(-1, 1, 2) * side * (0.01 + 0.35 * max(zoom - 1, 0))
    framed = cv2.warpAffine(square, moved, (side, side), flags=cv2.INTER_CUBIC)
    for axis, chance in ((1, 0.5), (0, 0.15)):
        framed = cv2.flip(framed, axis) if rng.random() < chance else framed
    stop = np.zeros((side, side), np.uint8)
    cv2.circle(stop, (side // 2, side // 2), side // 2, (255,), -1)
    if rng.random() < 0.35:
        cut = max(1, round(side * rng.uniform(0.02, 0.11)))
        stop[:cut] = stop[-cut:] = 0
    return np.asarray(cv2.bitwise_and(framed, framed, mask=stop), np.uint8)


def turned(square: Pixels, degrees: float, zoom: float, shift: NDArray[np.float64]) -> Pixels:
    """Turn and enlarge a crop about its middle, and move it by shares of its side."""
    middle = (len(square) - 1) / 2
    moved = np.asarray(cv2.getRotationMatrix2D((middle, middle), degrees, zoom), float)
    moved[:, 2] += shift * len(square)
    size, how = square.shape[:2], cv2.BORDER_REFLECT_101
    return np.asarray(cv2.warpAffine(square, moved, size, None, cv2.INTER_CUBIC, how), np.uint8)


def _recrop(disc: Pixels, rng: Rng) -> Pixels:
    """Another camera's magnification, and another finder's centre."""
    zoom = float(np.exp(rng.uniform(-0.2, 0.3)))
    framed = turned(disc, rng.normal(0, 12), zoom, rng.normal(0, 0.035, 2))
    return np.ascontiguousarray(framed[:: rng.choice([1, 1, 1, -1]), :: rng.choice([1, -1])])


def _rescan(circle: Pixels, rng: Rng) -> Pixels:
    """Another tilt and depth of the eye. Thickness and direction are the signs, and are kept."""
    x, y = np.meshgrid(*[np.arange(side := len(circle), dtype=np.float32)] * 2)
    tilt = rng.uniform(0, 0.06) * np.sin(2 * np.pi * (x / side + rng.random()))
    y = (y + side * (tilt + rng.uniform(-0.08, 0.08))).astype(np.float32)
    x = x + np.float32(rng.normal(0, 0.01) * side)
    return np.asarray(
        cv2.remap(circle, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE), np.uint8
    )


REFRAME: dict[Subject, Callable[[Pixels, Rng], Pixels]] = {
    "fundus": reframe,
    "disc": _recrop,
    "circle": _rescan,
}
