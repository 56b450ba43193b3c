"""Make a training photograph look as if a handheld camera had taken it."""

import cv2
import numpy as np

from eyedge.evaluation import cameras
from eyedge.evaluation.artefacts import Rng
from eyedge.imaging import Pixels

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
_LEFT_CLEAN = 0.12  # the share of photographs that are only reframed


def add_artefacts(framed: Pixels, rng: Rng) -> Pixels:
    """Add a few of what cameras add. They move nothing, so it still lines up with the original."""
    if rng.random() < _LEFT_CLEAN:
        return framed
    chosen = [name for name in cameras.ARTEFACTS if rng.random() < _CHANCES[name]]
    return cameras.apply(framed, [(name, rng.uniform(0.25, 1.15)) for name in chosen], rng)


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
