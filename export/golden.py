"""The golden cases: public-domain pictures that a screening network answers very differently."""

import cv2
import numpy as np
from PIL import Image

from eyedge.calibration.journal import Table
from eyedge.errors import ParityError
from eyedge.evaluation.artefacts import blur
from eyedge.imaging import SAMPLE, Pixels, Subject, load_view
from eyedge.imaging.disc import crop_disc
from eyedge.pack import Precision
from eyedge.pack.model import saturate

# In logits: for a device's own arithmetic, and its kernel's rounding.
_LEAST_TOLERANCE: dict[Precision, float] = {"fp32": 0.15, "fp16": 0.5, "int8": 0.75}


def golden_crops(of: Subject = "fundus") -> dict[str, Pixels]:
    """Crops by file name. Their sizes and shapes differ, so they exercise preprocessing too."""
    view = load_view(SAMPLE, 512)
    assert view is not None
    if of == "disc":
        assert view.disc is not None
        return _discs(
            np.asarray(Image.fromarray(crop_disc(view.pixels, view.disc)).resize((192, 192)))
        )
    healthy = np.asarray(Image.fromarray(view.pixels).resize((512, 512)))
    return {
        "golden-healthy.png": healthy,
        "golden-lesions.png": paint_lesions(healthy)[35:-36],
        "golden-blurred.png": np.ascontiguousarray(blur(healthy, 5)[::2, ::-2][:, 10:-11]),
    }


def _discs(healthy: Pixels) -> dict[str, Pixels]:
    """The sample's disc, then with a pale cup painted over its rim, then dim and out of focus."""
    cup = cv2.ellipse(np.zeros((192, 192), np.float32), (100, 98), (40, 48), 0, 0, 360, (0.8,), -1)
    opacity = cv2.GaussianBlur(cup, (0, 0), 4)[..., None]
    cupped = (healthy + opacity * (np.array([255.0, 235, 190]) - healthy)).astype(np.uint8)
    return {
        "golden-disc.png": healthy,
        "golden-disc-cupped.png": np.ascontiguousarray(cupped[4:-4, ::-1]),
        "golden-disc-blurred.png": (blur(healthy, 4)[::-2, ::2] * 0.6).astype(np.uint8),
    }


def golden_tolerance(errors: Table, got: Table, golden: Table, precision: Precision) -> float:
    """How far a device may stray from `golden`, for a graph that gave `got` for those cases here.

    Another runtime rounds differently, so this allows five times the typical of `errors`, the
    graph's on other images. It is always too tight for a constant output to pass.
    """
    needed = 2 * float(np.abs(saturate(got) - saturate(golden)).max())
    ceiling = 0.4 * float(np.ptp(saturate(golden), axis=0).max())
    if not needed < ceiling:
        raise ParityError("the golden cases cannot tell it from a constant output")
    typical = float(np.sqrt(np.mean(errors**2)))
    return min(max(_LEAST_TOLERANCE[precision], 5 * typical, needed), ceiling)


def paint_lesions(crop: Pixels, seed: int = 0, severity: float = 1) -> Pixels:
    """Scatter spots that resemble haemorrhages and hard exudates over a fundus."""
    rng = np.random.default_rng(seed)
    painted = crop.astype(np.float32)
    side = min(crop.shape[:2])
    for colour, count, largest in (((120, 30, 20), 60, 0.014), ((250, 210, 110), 50, 0.008)):
        spots = np.zeros(crop.shape[:2], np.float32)
        for _ in range(round(count * severity)):
            centre = np.rint(rng.uniform(0.2, 0.8, 2) * crop.shape[1::-1]).astype(int).tolist()
            axes = np.ceil(rng.uniform(0.002, largest * severity, 2) * side).astype(int).tolist()
            cv2.ellipse(spots, centre, axes, rng.uniform(0, 180), 0, 360, (0.8,), -1)
        opacity = cv2.GaussianBlur(spots, (0, 0), side / 512)[..., None]
        painted += opacity * (np.array(colour, np.float32) - painted)
    return painted.round().astype(np.uint8)
