"""Make a labelled B-scan look as if another device, with another scan pattern, had taken it."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from eyedge.evaluation.artefacts import Rng
from eyedge.oct.feed import Grey, Tensor
from eyedge.oct.legend import Mask


class Example(NamedTuple):
    """A scan and its mask, with each column's middle of tissue, and the range of grey levels."""

    scan: Grey
    mask: Mask
    middle: NDArray[np.float32]
    floor: float
    peak: float

    @classmethod
    def of(cls, scan: Grey, mask: Mask) -> "Example":
        counts, columns = (mask > 0).sum(axis=0), np.arange(mask.shape[1])
        middle = np.full(len(columns), len(mask) / 2)
        if (seen := counts > 0).any():
            means = np.arange(len(mask)) @ (mask > 0)[:, seen] / counts[seen]
            middle = np.interp(columns, columns[seen], means)
        smooth = cv2.GaussianBlur(middle[None], (0, 0), len(columns) / 24)[0].astype(np.float32)
        floor, peak = np.quantile(cv2.blur(scan, (3, 3))[::3, ::3], [0.3, 0.999]).tolist()
        return cls(scan, mask, smooth, floor, max(peak, floor + 1))


def vary(example: Example, shape: tuple[int, int], rng: Rng) -> NDArray[np.uint8]:
    """A new scan and its mask, shaped (2, rows, columns)."""
    x, y, ridge = _places(example, shape, rng)
    across = np.abs(np.diff(x[0])).mean() * rng.uniform(0.3, 0.9) + rng.uniform(0, 1)
    smooth = cv2.GaussianBlur(example.scan, (0, 0), across, sigmaY=rng.uniform(0.4, 1.6))
    outside = example.floor if rng.random() < 0.7 else 0
    grey = cv2.remap(smooth, x, y, cv2.INTER_LINEAR, borderValue=(outside,)).astype(np.float32)
    mask = np.asarray(cv2.remap(example.mask, x, y, cv2.INTER_NEAREST), np.uint8)
    if rng.random() < 0.75:
        grey = 255 * _relit(
            (grey - example.floor) / (example.peak - example.floor), mask, ridge, rng
        )
    if rng.random() < 0.1:  # eye tracking leaves the ends of some scans empty
        end = slice(int(rng.integers(1, shape[1] // 8 + 2)))
        grey[:, end], mask[:, end] = 0, 0
    pair = np.array([cv2.convertScaleAbs(grey.clip(0)), mask], np.uint8)
    return pair[..., ::-1] if rng.random() < 0.5 else pair


def _wave(length: int, knots: int, rng: Rng) -> Tensor:
    """A smooth random curve, mostly within -1 and 1."""
    values = rng.uniform(-1, 1, (1, knots)).astype(np.float32)
    return np.asarray(cv2.resize(values, (length, 1), interpolation=cv2.INTER_CUBIC)[0], np.float32)


def _places(example: Example, shape: tuple[int, int], rng: Rng) -> tuple[Tensor, Tensor, Tensor]:
    """Where in the example each new pixel lies, and the new middle of tissue in each column."""
    (rows, columns), (height, width) = shape, example.scan.shape
    along, pattern = np.linspace(-0.5, 0.5, columns), rng.random()
    if pattern < 0.2:  # to and fro on one side of the disc, as a circle around it goes
        wander = np.sin(2 * np.pi * (along * rng.uniform(1, 3) + rng.random()))
        x = 0.5 + rng.uniform(0.08, 0.2) + rng.uniform(0.03, 0.12) * (1 + wander)
        x = x if rng.random() < 0.5 else 1 - x
    else:
        span = rng.uniform(0.25, 0.6) if pattern < 0.45 else rng.uniform(0.85, 1)
        x = 0.5 + along * span + np.clip(rng.normal(0, 0.06), (span - 1) / 2, (1 - span) / 2)
    x = x * (width - 1)
    natural = pattern > 0.5
    step = height / rows * (rng.uniform(0.85, 1.12) if natural else rng.uniform(0.55, 1.05))
    middle = np.interp(x, np.arange(width), example.middle)
    bend = rng.uniform(0.75, 1.3) if natural else rng.uniform(0, 0.7)
    ridge = bend * (middle - middle.mean()) / step + rows * rng.uniform(0.25, 0.62)
    ridge += _wave(columns, int(rng.integers(2, 7)), rng) * rows * rng.uniform(0, 0.1)
    depth = (np.arange(rows)[:, None] - ridge) * step
    # Stretching unevenly with depth makes each layer thicker or thinner on its own.
    period, strength = height * rng.uniform(0.1, 0.25), rng.uniform(0, 0.45)
    phase = 2 * np.pi * (depth / period + rng.random())
    depth += strength * period / (2 * np.pi) * np.sin(phase) * _wave(columns, 4, rng)
    grid = np.broadcast_to(x, shape).astype(np.float32)
    return grid, (middle + depth).astype(np.float32), ridge.astype(np.float32)


def _relit(signal: Tensor, mask: Mask, ridge: Tensor, rng: Rng) -> Tensor:
    """From tissue between 0 and 1 on a floor of 0, to another device's grey levels."""
    rows, columns = signal.shape
    gains = rng.uniform(0.8, 1.25, 256).astype(np.float32)
    gains[0] = rng.uniform(0.6, 1.6)
    signal = signal * cv2.blur(gains[mask], (3, 3)) * (1 + 0.3 * _wave(columns, 6, rng))
    top = np.where(mask.any(axis=0), (mask > 0).argmax(axis=0), ridge).astype(np.float32)
    below = np.arange(rows, dtype=np.float32)[:, None] - top
    for _ in range(rng.integers(10) if rng.random() < 0.6 else 0):  # the shadows of vessels
        start = int(rng.integers(columns))
        under = slice(start, start + int(rng.integers(1, max(2, columns // 50))))
        shaded = (below[:, under] / (rows * rng.uniform(0.02, 0.07)) - 0.6).clip(0, 1)
        signal[:, under] *= 1 - rng.uniform(0.3, 0.85) * shaded
    if rng.random() < 0.4:  # the posterior face of the vitreous, lifted from the retina
        lift = rows * rng.uniform(0.005, 0.06) * (1 + _wave(columns, 5, rng)).clip(0.1) + 3
        face = np.exp(-np.square((below + lift) / rng.uniform(0.7, 3)).clip(max=30))
        signal += (
            face * (mask == 0) * rng.uniform(0.1, 0.45) * (0.6 + _wave(columns, 8, rng)).clip(0)
        )
    grain = rng.standard_normal((2, rows, columns), np.float32)
    signal = np.sign(signal) * np.abs(signal) ** np.float32(np.exp(rng.uniform(-0.7, 0.35)))
    floor = rng.uniform(0, 0.25) * (rng.random() < 0.6)
    grey = floor + signal * (rng.uniform(0.55, 1.2) - floor) * (1 + grain[0] * rng.uniform(0, 0.15))
    if rng.random() < 0.45:  # a fourth root turns faint noise into bright specks on black
        noisy = np.square(np.square(grey.clip(0))) + grain[1] * rng.uniform(0.1, 0.28) ** 4
        return np.asarray(cv2.blur(np.sqrt(np.sqrt(noisy.clip(0))), (2, 1)), np.float32)
    return np.asarray(grey + grain[1] * rng.uniform(0, 0.09), np.float32)
