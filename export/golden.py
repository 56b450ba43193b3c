"""The golden cases: public-domain pictures that a screening network answers very differently."""

import cv2
import numpy as np
from PIL import Image

from eyedge.evaluation.artefacts import blur
from eyedge.imaging import SAMPLE, Pixels, load_view


def golden_crops() -> dict[str, Pixels]:
    """Crops by file name. Their sizes and shapes differ, so they exercise preprocessing too."""
    view = load_view(SAMPLE, 512)
    assert view is not None
    healthy = np.asarray(Image.fromarray(view.pixels).resize((512, 512)))
    return {
        "golden-healthy.png": healthy,
        "golden-lesions.png": paint_lesions(healthy)[35:-36],
        "golden-blurred.png": np.ascontiguousarray(blur(healthy, 5)[::2, ::-2][:, 10:-11]),
    }


def paint_lesions(crop: Pixels) -> Pixels:
    """Scatter spots that resemble haemorrhages and hard exudates over a fundus."""
    rng = np.random.default_rng(0)
    painted = crop.astype(np.float32)
    side = min(crop.shape[:2])
    for colour, count, largest in (((120, 30, 20), 60, 0.014), ((250, 210, 110), 50, 0.008)):
        spots = np.zeros(crop.shape[:2], np.float32)
        for _ in range(count):
            centre = np.rint(rng.uniform(0.2, 0.8, 2) * crop.shape[1::-1]).astype(int).tolist()
            axes = np.ceil(rng.uniform(0.002, largest, 2) * side).astype(int).tolist()
            cv2.ellipse(spots, centre, axes, rng.uniform(0, 180), 0, 360, (0.8,), -1)
        opacity = cv2.GaussianBlur(spots, (0, 0), side / 512)[..., None]
        painted += opacity * (np.array(colour, np.float32) - painted)
    return painted.round().astype(np.uint8)
