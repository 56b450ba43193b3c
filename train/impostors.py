"""Pictures that are not a retina, many of them dressed up to look like one."""

import cv2
import numpy as np
import skimage.data
from sklearn.datasets import load_sample_images

from eyedge.evaluation.artefacts import Rng, blur
from eyedge.imaging import Pixels

# Photographs inside scikit-image's wheel. Its others (a cat, a coffee cup, a rocket, the moon)
# stay unseen, for testing.
_SCIKIT_IMAGE = (
    "astronaut",
    "brick",
    "camera",
    "cell",
    "clock",
    "coins",
    "colorwheel",
    "grass",
    "gravel",
    "hubble_deep_field",
    "immunohistochemistry",
    "logo",
    "page",
    "shepp_logan_phantom",
    "text",
)


class Impostors:
    """An endless supply of square pictures, from everyday photographs and random drawings."""

    def __init__(self, side: int) -> None:
        self._side = side
        pictures = [skimage.img_as_ubyte(getattr(skimage.data, name)()) for name in _SCIKIT_IMAGE]
        pictures += [skimage.data.stereo_motorcycle()[0], *load_sample_images().images]
        self._pictures = [np.dstack([picture] * 3)[..., :3] for picture in pictures]

    def draw(self, rng: Rng) -> Pixels:
        """Make one picture."""
        pixels = self._photograph(rng) if rng.random() < 0.75 else self._drawing(rng)
        if rng.random() < 0.3:
            pixels = blur(pixels, rng.uniform(0.5, 3))
        if rng.random() < 0.3:
            faded = pixels.mean() + (pixels - pixels.mean()) * rng.uniform(0.25, 0.8)
            pixels = faded.astype(np.uint8)
        if rng.random() < 0.6:
            orange = rng.uniform(150, 330) * np.array([1, *rng.uniform([0.3, 0.05], [0.75, 0.45])])
            contrast = rng.uniform(0.35, 1)
            shade = 1 - contrast + contrast * pixels.mean(axis=2, keepdims=True) / 255
            pixels = np.asarray((shade * orange).clip(0, 255), np.uint8)
        if rng.random() < 0.8:
            pixels = self._through_field_stop(pixels, rng)
        return pixels

    def _through_field_stop(self, pixels: Pixels, rng: Rng) -> Pixels:
        """A round field with a camera's soft edge and vignetting, so the rim gives nothing away."""
        axis = np.linspace(-1, 1, self._side, dtype=np.float32)
        radius = np.hypot(axis[:, None], axis)[..., None]
        edge = ((1 - radius) / rng.uniform(0.004, 0.025)).clip(0, 1)
        vignette = (1 - rng.uniform(0, 0.6) * radius**2).clip(0, 1)
        return np.asarray(pixels * edge * vignette, np.uint8)

    def _photograph(self, rng: Rng) -> Pixels:
        picture = self._pictures[rng.integers(len(self._pictures))]
        height, width = picture.shape[:2]
        size = round(min(height, width) * rng.uniform(0.25, 1))
        top, left = rng.integers(height - size + 1), rng.integers(width - size + 1)
        return self._fit(picture[top : top + size, left : left + size, rng.permutation(3)])

    def _drawing(self, rng: Rng) -> Pixels:
        grain = int(2 ** rng.uniform(2.5, 9))
        pixels = self._fit(rng.integers(0, 256, (grain, grain, 3), np.uint8))
        for _ in range(rng.integers(-4, 8)):
            start, end = rng.integers(self._side, size=(2, 2)).tolist()
            colour = rng.integers(256, size=3).tolist()
            cv2.circle(pixels, start, int(rng.integers(3, self._side // 4)), colour, -1)
            cv2.line(pixels, start, end, colour, int(rng.integers(1, 5)))
        return pixels

    def _fit(self, pixels: Pixels) -> Pixels:
        method = cv2.INTER_AREA if len(pixels) > self._side else cv2.INTER_CUBIC
        size = (self._side, self._side)
        return np.asarray(cv2.resize(pixels, size, interpolation=method), np.uint8)
