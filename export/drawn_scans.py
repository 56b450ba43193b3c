"""B-scans drawn from nothing, with their masks. They are an OCT pack's golden cases."""

import cv2
import numpy as np

from eyedge.oct.feed import Grey
from eyedge.oct.legend import Label, Mask

ROWS, COLUMNS, DEPTH_UM = 496, 384, 3.87
CLASSES = tuple(
    Label(value, name)
    for value, name in enumerate(["background", "RNFL", "retina", "RPE", "choroid", "disc"])
)
# From the RNFL's underside to the sclera: each band's micrometres, grey level and class.
_BANDS = [
    *[(28, 95, 2), (32, 135, 2), (28, 70, 2), (24, 125, 2), (58, 50, 2), (20, 175, 2)],
    *[(30, 225, 3), (150, 115, 4)],
]


def draw_scan(rnfl_um: float, seed: int, radial: bool = False) -> tuple[Grey, Mask]:
    """A circle scan whose RNFL has that mean and the usual two humps, or a scan across the disc."""
    rng, along = np.random.default_rng(seed), (np.arange(COLUMNS) + 0.5) / COLUMNS
    from_disc = np.abs(along - 0.5)
    shape = 1.6 - 2.2 * from_disc if radial else 1 - 0.38 * np.cos(4 * np.pi * along)
    tilt = rng.uniform(5, 30) * np.sin(2 * np.pi * (along / (1 + radial) + rng.random()))
    edge = rng.uniform(150, 210) + tilt
    rows = np.arange(ROWS)[:, None] + 0.5
    grey, mask = np.full((ROWS, COLUMNS), 12.0), np.zeros((ROWS, COLUMNS), np.uint8)
    surface = edge - rnfl_um * shape / DEPTH_UM
    grey[rows >= surface], mask[rows >= surface] = 205, 1
    for microns, level, number in _BANDS:
        grey[rows >= edge], mask[rows >= edge] = level, number
        edge = edge + microns / DEPTH_UM
    grey = np.where(rows >= edge, 12 + 80 * np.exp((edge - rows).clip(max=0) / 35), grey)
    mask[rows >= edge] = 0
    if radial:
        inside, floor = from_disc < 0.19, surface + 130 * (1 - (from_disc / 0.17) ** 2).clip(0) ** 2
        tissue = 12 + 175 * np.exp((floor - rows).clip(max=0) / 110) * (rows >= floor)
        grey[:, inside] = tissue[:, inside]
        mask[:, inside] = 5 * ((rows >= floor) & (rows < edge + 30))[:, inside]
    speckle = cv2.blur(rng.normal(1, 0.22, grey.shape), (2, 2))
    return np.asarray(cv2.convertScaleAbs(cv2.blur(grey, (1, 3)) * speckle), np.uint8), mask


def golden_scans() -> dict[str, Grey]:
    """By file name."""
    return {
        "golden-circle.png": draw_scan(105, 0)[0],
        "golden-thinned.png": draw_scan(50, 1)[0],
        "golden-radial.png": draw_scan(110, 2, radial=True)[0],
    }
