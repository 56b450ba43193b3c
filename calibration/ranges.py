"""The ways to choose the range of a tensor that INT8 will cover."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from onnxruntime.quantization.calibrate import HistogramCollector

from eyedge.calibration.activations import Activation

Method = Literal["minmax", "peaks", "percentile", "entropy", "mse"]
Range = tuple[float, float]

_IMAGES_UNCLIPPED = 0.8
_VALUES_UNCLIPPED = 0.99999
_ENTROPY_BINS, _LEVELS = 1024, 256


def choose_range(seen: Activation, method: Method) -> Range:
    """The lowest and highest value to represent. The range includes zero."""
    low, high = _METHODS[method](seen)
    return min(float(low), 0), max(float(high), 0)


def _minmax(seen: Activation) -> Range:
    return float(seen.lows.min()), float(seen.highs.max())


def _peaks(seen: Activation) -> Range:
    """Count each image by its extremes, which is where a small lesion shows."""
    return (
        float(np.quantile(seen.lows.min(axis=1), 1 - _IMAGES_UNCLIPPED)),
        float(np.quantile(seen.highs.max(axis=1), _IMAGES_UNCLIPPED)),
    )


def _percentile(seen: Activation) -> Range:
    below = np.cumsum(seen.counts) / seen.counts.sum()
    low, high = seen.values[np.searchsorted(below, [1 - _VALUES_UNCLIPPED, _VALUES_UNCLIPPED])]
    return low, high


def _mse(seen: Activation) -> Range:
    """Balance the squared errors of clipping and of rounding."""
    low, high = _minmax(seen)
    limits = max(high, -low) * np.linspace(0.02, 1, 50)[:, None]
    lows, highs = np.maximum(min(low, 0), -limits), np.minimum(max(high, 0), limits)
    clipping = (seen.values - seen.values.clip(lows, highs)) ** 2
    rounding = np.minimum(((highs - lows) / (_LEVELS - 1)) ** 2 / 12, seen.values**2)
    best = np.argmin((clipping + rounding) @ seen.counts)
    return lows[best, 0], highs[best, 0]


def _entropy(seen: Activation) -> Range:
    """Lose the least information, by ONNX Runtime's search."""
    low, high = map(np.float32, _minmax(seen))
    edges = np.linspace(-1, 1, _ENTROPY_BINS + 1, dtype=np.float32) * max(high, -low)
    # Zero is represented exactly, and a ReLU's many zeros would swamp the divergence.
    below = np.cumsum(seen.counts * (seen.values != 0))
    histogram = np.diff(np.interp(edges, seen.values, below)).round().astype(np.int64)
    collector = HistogramCollector("entropy", False, _ENTROPY_BINS, _LEVELS, 0, "same")
    least, most = collector.get_entropy_threshold((histogram, edges, low, high), _LEVELS)
    return least, most


_METHODS: dict[Method, Callable[[Activation], Range]] = {
    "minmax": _minmax,
    "peaks": _peaks,
    "percentile": _percentile,
    "entropy": _entropy,
    "mse": _mse,
}
