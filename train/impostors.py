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
        makers = (self._photograph, self._drawing, self._outer_eye, self._tomogram)
        maker = makers[rng.choice(len(makers), p=(0.58, 0.2, 0.15, 0.07))]
        pixels = maker(rng)
        if rng.random() < 0.3:
            pixels = blur(pixels, rng.uniform(0.5, 3))
        if rng.random() < 0.3:
            faded = pixels.mean() + (pixels - pixels.mean()) * rng.uniform(0.25, 0.8)
            pixels = faded.astype(np.uint8)
        if rng.random() < (0.2 if maker in makers[2:] else 0.6):
            orange = rng.uniform(150, 330) * np.array([1, *rng.uniform([0.3, 0.05], [0.75, 0.45])])
            contrast = rng.uniform(0.35, 1)
            shade = 1 - contrast + contrast * pixels.mean(axis=2, keepdims=True) / 255
            pixels = np.asarray((shade * orange).clip(0, 255), np.uint8)
        if rng.random() < 0.7:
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

    def _outer_eye(self, rng: Rng) -> Pixels:
        """Skin, lids and lashes around an iris, whose pupil may glow red."""
        side = self._side
        skin = rng.uniform(70, 255) * np.array([1, *rng.uniform([0.6, 0.45], [0.85, 0.7])])
        texture = self._photograph(rng).mean(axis=2, keepdims=True) / 255
        pixels = np.asarray(skin * (0.75 + 0.25 * texture), np.uint8)
        eye = np.full_like(pixels, rng.uniform(170, 250) * rng.uniform(0.85, 1, 3))
        centre, radius = rng.uniform(0.4, 0.6, 2) * side, rng.uniform(0.12, 0.48) * side
        middle = centre.astype(int).tolist()
        iris = np.sort(rng.uniform(15, 170, 3))[:: -1 if rng.random() < 0.7 else 1]
        cv2.circle(eye, middle, round(radius), (0.7 * iris).tolist(), -1)
        for angle in rng.uniform(0, 2 * np.pi, 120):
            end = centre + 0.93 * radius * np.array([np.cos(angle), np.sin(angle)])
            cv2.line(eye, middle, end.astype(int).tolist(), (iris * rng.uniform(0.5, 1.4)).tolist())
        pupil = np.array([230, 80, 35]) * rng.uniform(0.4, 1) if rng.random() < 0.4 else iris / 12
        cv2.circle(eye, middle, round(radius * rng.uniform(0.2, 0.75)), pupil.tolist(), -1)
        spark = (centre + rng.uniform(-0.3, 0.3, 2) * radius).astype(int).tolist()
        cv2.circle(eye, spark, round(0.08 * radius), (255, 255, 255), -1)

        axes = [round(radius * rng.uniform(2, 2.8)), round(radius * rng.uniform(0.75, 1.3))]
        lids = cv2.ellipse2Poly(middle, axes, int(rng.integers(-10, 10)), 0, 360, 4)
        opening = cv2.fillConvexPoly(np.zeros((side, side), np.uint8), np.array(lids), (1,))
        cv2.copyTo(eye, opening, pixels)
        for x, y in np.array(lids).tolist():
            reach = np.array([x, y]) + (np.array([x, y]) - centre) * rng.uniform(0, 0.25, 2)
            cv2.line(pixels, (x, y), reach.astype(int).tolist(), (30, 20, 15), 2)
        return blur(pixels, rng.uniform(0.7, 3))

    def _tomogram(self, rng: Rng) -> Pixels:
        """Speckled, wavy layers like an OCT B-scan's, in grey or in false colour."""
        axis = np.linspace(0, 1, self._side)
        surface = rng.uniform(0.2, 0.5) + 0.08 * np.sin(rng.uniform(2, 12) * axis + rng.random())
        depth = (axis[:, None] - surface) / rng.uniform(0.15, 0.45)
        layers = np.interp(depth, np.linspace(0, 1, 12), [20, *rng.uniform(40, 230, 10), 20])
        grey = (layers * rng.gamma(8, 1 / 8, layers.shape)).clip(0, 255).astype(np.uint8)
        if rng.random() < 0.6:
            return np.dstack([grey] * 3)
        colours = int(rng.choice([cv2.COLORMAP_JET, cv2.COLORMAP_HOT]))
        return np.ascontiguousarray(cv2.applyColorMap(grey, colours)[..., ::-1], np.uint8)

    def _fit(self, pixels: Pixels) -> Pixels:
        method = cv2.INTER_AREA if len(pixels) > self._side else cv2.INTER_CUBIC
        size = (self._side, self._side)
        return np.asarray(cv2.resize(pixels, size, interpolation=method), np.uint8)
