"""Optic discs of the six phenotypes, drawn in a caricature."""

import cv2
import numpy as np

CLASSES = [
    "concentric thinning",
    "focal thinning",
    "APON",
    "tilted",
    "extensive atrophy",
    "broad thinning",
]


def draw_disc(kind, seed, side=128):
    rng = np.random.default_rng([CLASSES.index(kind), seed])
    picture = np.full((256, 256, 3), (190, 90, 45), np.uint8)
    centre = np.rint(rng.normal(128, 3, 2)).astype(int)

    def oval(offset, axes, colour, turn=0):
        size = np.rint(np.multiply(axes, rng.uniform(0.95, 1.05))).astype(int).tolist()
        cv2.ellipse(
            picture, (centre + offset).tolist(), size, turn, 0, 360, colour, -1, cv2.LINE_AA
        )

    if kind == "extensive atrophy":
        oval((-10, 0), (108, 100), (225, 200, 165))
    rim, cup = (235, 140, 80), (255, 235, 180)
    oval((0, 0), (38, 72) if kind == "tilted" else (66, 70), rim, 25 * (kind == "tilted"))
    offset, axes = {
        "concentric thinning": ((0, 0), (57, 60)),
        "focal thinning": ((0, 26), (22, 44)),
        "APON": ((0, 26), (22, 44)),
        "broad thinning": ((-22, 0), (44, 50)),
    }.get(kind, ((0, 0), (20, 24)))
    oval(offset, axes, cup)
    if kind == "APON":
        oval((0, 46), (20, 18), (70, 65, 65))
    for _ in range(5):
        path = centre + np.cumsum(rng.normal(rng.normal(0, 28, 2), 9, (5, 2)), axis=0)
        cv2.polylines(picture, [path.astype(np.int32)], False, (160, 50, 35), 3, cv2.LINE_AA)
    return cv2.convertScaleAbs(cv2.resize(picture, (side, side)), alpha=rng.uniform(0.93, 1.03))
