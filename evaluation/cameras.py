"""What another camera, or another day, does to a photograph that can still be graded.

None of these is a disease, so a detector should ignore them all. Each takes a fundus, a `strength`
from 0 to 1 and a random generator. Lengths are in pixels of a fundus 512 across.
"""

from collections.abc import Callable, Iterable
from typing import Any

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from eyedge.evaluation.artefacts import Rng, blur
from eyedge.imaging import Pixels

Artefact = Callable[[Pixels, float, Rng], Any]
_COARSE = 32  # cells across a pattern of light


def apply(pixels: Pixels, artefacts: Iterable[tuple[str, float]], rng: Rng) -> Pixels:
    """Apply the named artefacts in turn, each at its strength. The surround stays black."""
    changed = pixels
    for name, strength in artefacts:
        changed = ARTEFACTS[name](changed, strength, rng)
    return within_fundus(changed, pixels)


def within_fundus(changed: Any, original: Pixels) -> Pixels:
    """A changed picture, black again wherever the original was."""
    lit = cv2.bitwise_not(cv2.inRange(original, (0, 0, 0), (6, 6, 6)))
    return np.asarray(cv2.bitwise_and(changed, changed, mask=lit), np.uint8)


def _sheen(pixels: Pixels, strength: float, rng: Rng) -> Any:
    """The pale reflex that a young retina has beside its vessels."""
    small = cv2.resize(pixels[..., 1], (256, 256), interpolation=cv2.INTER_AREA).astype(np.float32)
    around = cv2.GaussianBlur(small, (0, 0), 4)
    vessels = ((around - small) / (around + 10) - 0.03).clip(0, 0.1) * (small > 25)
    beside = (cv2.GaussianBlur(vessels, (0, 0), rng.uniform(1.5, 4)) - vessels).clip(0)
    patches = _smooth(rng, 48, 256).clip(0) * (1 + 0.5 * _smooth(rng, 128, 256))
    light = beside * patches * around * _spot(rng.uniform(-0.3, 0.3, 2), 0.55, 256) * 14 * strength
    return _add(pixels, light[..., None] * rng.uniform([0.7, 0.8, 0.6], [1, 1, 1.1]))


def _dust(pixels: Pixels, strength: float, rng: Rng) -> Any:
    """Specks and fibres on the sensor. They dim every colour, where blood spares red.

    A camera's tone curve flattens bright red, so even a grey speck dims that a little less.
    """
    passed = np.full(pixels.shape[:2], 255, np.uint8)
    unit = len(pixels) / 512
    for _ in range(1 + round(24 * strength * rng.random())):
        darkest = 0.15 + (0.3 if rng.random() < 0.85 else 0.65) * strength
        level, centre = 255 * (1 - rng.uniform(0.08, darkest)), _place(pixels, rng)
        if rng.random() < 0.08:
            fibre = centre + np.cumsum(rng.normal(rng.normal(0, 3, 2), 2, (5, 2)), axis=0) * unit
            cv2.polylines(passed, [fibre.astype(np.int32)], False, (level,), 1, cv2.LINE_AA)
        else:
            _disc(passed, centre, unit * 6 ** rng.random(), (level,))
    passed = np.asarray(cv2.GaussianBlur(passed, (0, 0), unit * rng.uniform(0.5, 1.8)), np.uint8)
    red = cv2.convertScaleAbs(
        passed, alpha=(share := min(1, rng.uniform(0.75, 1.1))), beta=255 * (1 - share)
    )
    return cv2.multiply(pixels, cv2.merge([red, passed, passed]), scale=1 / 255)


def _reflections(pixels: Pixels, strength: float, rng: Rng) -> Any:
    """Dust on the lens, lit by the flash: white or bluish discs. Exudates are yellow."""
    light, unit = np.zeros_like(pixels), len(pixels) / 512
    for _ in range(1 + round(9 * strength * rng.random())):
        colour = rng.uniform(10, 25 + 45 * strength) * rng.uniform([0.5, 0.8, 0.9], [1, 1, 1.3])
        _disc(light, _place(pixels, rng), unit * 1.2 * 12 ** rng.random(), colour.tolist())
    return cv2.add(pixels, cv2.GaussianBlur(light, (0, 0), unit * rng.uniform(0.6, 2.2)))


def _haze(pixels: Pixels, strength: float, rng: Rng) -> Any:
    opacity = 0.35 * strength * (1 + 0.3 * _smooth(rng, 3, _COARSE))[..., None].clip(0.2, 1.8)
    veil = _level(pixels) * rng.uniform(0.8, 1.4) * rng.uniform([0.9, 0.7, 0.5], [1.3, 1, 0.9])
    return _add(_scale(pixels, 1 - opacity), opacity * veil)


def _glare(pixels: Pixels, strength: float, rng: Rng) -> Any:
    """A bright crescent at the edge, from a flash that clips the iris."""
    angle = rng.uniform(0, 2 * np.pi)
    centre = rng.uniform(1, 1.25) * np.array([np.cos(angle), np.sin(angle)])
    crescent = _spot(centre, rng.uniform(0.2, 0.4), _COARSE)[..., None]
    return _add(pixels, crescent * 200 * strength * rng.uniform([0.6, 0.7, 0.4], 1))


def _vignette(pixels: Pixels, strength: float, rng: Rng) -> Any:
    """Light that falls away from some point, and unevenly."""
    fall = 1 - _spot(rng.uniform(-0.4, 0.4, 2), rng.uniform(0.5, 0.9), _COARSE)
    uneven = 1 + 0.08 * strength * _smooth(rng, 4, _COARSE)
    return _scale(pixels, ((1 - 0.7 * strength * fall) * uneven)[..., None])


def _colour_cast(pixels: Pixels, strength: float, rng: Rng) -> Any:
    """Another white balance and another saturation."""
    gains = np.exp(strength * rng.uniform([-0.2, -0.25, -1], [0.15, 0.25, 0.45]))
    saturation = 1 + strength * rng.uniform(-0.4, 0.35)
    mixing = saturation * np.eye(3) + (1 - saturation) * np.array([0.3, 0.59, 0.11])
    return cv2.transform(pixels, gains[:, None] * mixing)


def _exposure(pixels: Pixels, strength: float, rng: Rng) -> Any:
    """Another brightness and another tone curve."""
    gain, gamma = np.exp(strength * rng.uniform([-0.55, -0.35], [0.35, 0.4]))
    middle = _level(pixels)
    curve = gain * middle * (np.arange(256) / middle) ** gamma
    return cv2.LUT(pixels, curve.clip(0, 255).round().astype(np.uint8))


def _soft_focus(pixels: Pixels, strength: float, _: Rng) -> Any:
    return blur(pixels, 0.3 + 0.9 * strength)


def _noise(pixels: Pixels, strength: float, rng: Rng) -> Any:
    grain = rng.integers(-127, 128, (*pixels.shape[:2], int(rng.choice([1, 3]))), np.int8)
    grain = grain if grain.shape[2] == 3 else cv2.merge([grain] * 3)
    return cv2.addWeighted(pixels, 1, grain, strength * 4 / 73, 0, dtype=cv2.CV_8U)


def _sharpening(pixels: Pixels, strength: float, rng: Rng) -> Any:
    """An unsharp mask. A wide one raises local contrast."""
    sigma = 0.8 * 6 ** rng.random()
    amount = strength * 1.8 / sigma**0.5
    return cv2.addWeighted(pixels, 1 + amount, blur(pixels, sigma), -amount, 0)


def _compression(pixels: Pixels, strength: float, _: Rng) -> Any:
    quality = round(95 - 45 * strength)
    return simplejpeg.decode_jpeg(
        simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, "RGB", "420")
    )


ARTEFACTS: dict[str, Artefact] = {  # in the order in which light meets them
    "sheen": _sheen,
    "haze": _haze,
    "vignette": _vignette,
    "glare": _glare,
    "reflections": _reflections,
    "soft_focus": _soft_focus,
    "dust": _dust,
    "exposure": _exposure,
    "colour_cast": _colour_cast,
    "noise": _noise,
    "sharpening": _sharpening,
    "compression": _compression,
}


def _level(pixels: Pixels) -> float:
    """How bright the middle of the fundus is."""
    height, width = pixels.shape[:2]
    return max(
        float(pixels[height // 4 : -height // 4 : 8, width // 4 : -width // 4 : 8].mean()), 8
    )


def _place(pixels: Pixels, rng: Rng) -> NDArray[np.float64]:
    return np.asarray(rng.uniform(0.08, 0.92, 2) * pixels.shape[1::-1])


def _disc(canvas: Pixels, centre: NDArray[np.float64], radius: float, colour: Any) -> None:
    cv2.circle(canvas, (centre * 8).astype(int).tolist(), round(radius * 8), colour, -1, 16, 3)


def _spot(centre: NDArray[np.float64], width: float, cells: int) -> Any:
    """A bell with a peak of 1, on a square that runs from -1 to 1."""
    y, x = (np.exp(-0.5 * ((np.linspace(-1, 1, cells) - at) / width) ** 2) for at in centre)
    return np.outer(y, x)


def _smooth(rng: Rng, bumps: int, cells: int) -> Any:
    coarse = rng.standard_normal((bumps, bumps), np.float32)
    return cv2.resize(coarse, (cells, cells), interpolation=cv2.INTER_CUBIC)


def _add(pixels: Pixels, light: Any) -> Any:
    return cv2.add(pixels, _spread(light, pixels))


def _scale(pixels: Pixels, gain: Any) -> Any:
    return cv2.multiply(pixels, _spread(gain.repeat(3, axis=2) * 200, pixels), scale=1 / 200)


def _spread(pattern: Any, pixels: Pixels) -> Any:
    return cv2.resize(pattern.clip(0, 255).round().astype(np.uint8), pixels.shape[1::-1])
