"""Cheap measurements that say what is wrong with a view, in terms that an operator can act on."""

import functools

import cv2
import numpy as np
from numpy.typing import NDArray

from eyedge.imaging import Pixels, View
from eyedge.screening.result import Reason

MOST_MISSING = 0.25  # of the field's diameter
_SAMPLES_ACROSS = 32
_INNER = 0.9  # of the radius: every camera's light falls off beyond it
_DARK = 45  # grey levels, as are the next two
_BRIGHT = 185
_TINT = 1.5  # how far a one-colour picture strays from its colour
_FLAT = 0.2  # the range of green, over its median: under that of any clear eye
_SHADOWED = 0.2  # of the field, as is the next
_GLARING = 0.07  # more than an optic disc
_SMEARED = 0.33  # how much more detail there is across one direction than along it


def flaws(view: View) -> list[Reason]:
    """What makes a view ungradable, however well the quality network scores it."""
    samples = _samples(view.pixels)
    darkest, middle, lightest = np.sort(samples[:, 1])[
        [len(samples) * n // 50 for n in (1, 25, 49)]
    ]
    grey = _is_monochrome(samples)
    checks: dict[Reason, bool] = {
        "infrared": grey,
        "unsupported": grey or view.shape == "montage" or _is_false_colour(samples, view),
        "off_centre": view.missing > MOST_MISSING,
        "hazy": _DARK / 2 < middle < _BRIGHT and lightest - darkest < _FLAT * middle,
    }
    return [reason for reason, found in checks.items() if found]


def light_faults(crop: Pixels) -> list[Reason]:
    """What is wrong with the lighting of a view that has been refused."""
    samples = _samples(crop)
    brightest, whiteness = samples.max(axis=1), samples.min(axis=1)
    if np.quantile(brightest, 0.85) < _DARK:
        return ["too_dark"]
    if np.quantile(samples[:, 1], 0.1) > 0.8 * _BRIGHT and np.mean(brightest > 245) > 0.5:
        return ["too_bright"]
    # Light from the retina has little blue in it. A reflection has every colour.
    glaring = whiteness > max(0.7 * _BRIGHT, float(np.quantile(whiteness, 0.02)) + 70)
    found: list[Reason] = []
    if np.mean(glaring) + 2 * np.mean(whiteness > 240) > _GLARING:
        found.append("glare")
    elif np.median(samples[:, 1]) > _BRIGHT:
        found.append("too_bright")
    if np.mean(brightest < 0.4 * np.quantile(brightest[~glaring], 0.9)) > _SHADOWED:
        found.append("shadow")
    elif not found and np.median(brightest) < 1.3 * _DARK:
        found.append("too_dark")
    return found


def blur_fault(crop: Pixels) -> Reason:
    """Motion removes detail along one direction, and defocus along all."""
    height, width = crop.shape[:2]
    reach = max(4, min(round(0.3 * max(height, width)), round(0.45 * min(height, width))))
    middle = crop[
        max(0, height // 2 - reach) : height // 2 + reach,
        max(0, width // 2 - reach) : width // 2 + reach,
    ]
    green = cv2.pyrDown(cv2.resize(cv2.extractChannel(middle, 1), (256, 256)).astype(np.float32))
    detail = cv2.GaussianBlur(green, (0, 0), 0.8) - cv2.GaussianBlur(green, (0, 0), 2.5)
    across, down = cv2.Scharr(detail, -1, 1, 0), cv2.Scharr(detail, -1, 0, 1)
    strength, angle = cv2.cartToPolar(across[4:-4:2, 4:-4:2], down[4:-4:2, 4:-4:2])
    leaning = np.linalg.norm(np.sum(cv2.polarToCart(strength, 2 * angle), axis=(1, 2)))
    return "motion" if leaning > _SMEARED * strength.sum() else "out_of_focus"


def _samples(crop: Pixels) -> NDArray[np.float32]:
    """Colours from all over the field, shaped (samples, 3)."""
    step = max(1, max(crop.shape[:2]) // _SAMPLES_ACROSS)
    grid = crop[step // 2 :: step, step // 2 :: step] if min(crop.shape[:2]) > step else crop
    return np.asarray(grid[_inside(*grid.shape[:2])], np.float32)


@functools.lru_cache(64)
def _inside(height: int, width: int) -> tuple[NDArray[np.intp], ...]:
    y, x = (np.arange(length) - (length - 1) / 2 for length in (height, width))
    return np.nonzero(np.hypot(y[:, None], x) <= max(1, _INNER * max(height, width) / 2))


def _is_false_colour(samples: NDArray[np.float32], view: View) -> bool:
    """A red-free photograph in green, or the red and green of an ultra-widefield scanner.

    A yellowed lens leaves nearly as little blue as a scanner does, but within a round field.
    """
    red, green, blue = samples.mean(axis=0).tolist()
    scanned = green > 0.7 * red and blue < (0.02 if view.shape == "round" else 0.2) * green
    return bool(green > _DARK / 2 and (scanned or green > 2 * max(red, blue)))


def _is_monochrome(samples: NDArray[np.float32]) -> bool:
    """Grey, or the pink or violet that a colour sensor makes of infrared light."""
    red, green, blue = mean = samples.mean(axis=0)
    if not _DARK / 2 < green < 1.2 * _BRIGHT or blue < 0.85 * max(red, green):
        return False
    colour = mean / np.linalg.norm(mean)
    stray = samples - (samples @ colour)[:, None] * colour
    return bool(np.median(np.linalg.norm(stray, axis=1)) < _TINT)
