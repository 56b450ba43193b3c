"""Measures of a screening test, and their intervals from a bootstrap over patients.

A measure takes `weights`, shaped (resamples, images), and gives one value for each resample. It is
NaN where the resample lacks a class that it needs.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Measure = Callable[[Array], Array]

RESAMPLES = 1000
_AT_ONCE = 100


def auc(scores: NDArray[np.floating], labels: Array) -> Measure:
    """The area under the ROC curve. Ties count a half, and NaN labels not at all."""
    positives, negatives = (np.flatnonzero(labels == label) for label in (1, 0))
    negatives = negatives[np.argsort(scores[negatives])]
    below = np.searchsorted(scores[negatives], scores[positives], "left")
    not_above = np.searchsorted(scores[negatives], scores[positives], "right")

    def measure(weights: Array) -> Array:
        running = np.pad(np.cumsum(weights[:, negatives], axis=1), ((0, 0), (1, 0)))
        beaten = (running[:, below] + running[:, not_above]) / 2
        pairs = weights[:, positives].sum(axis=1) * running[:, -1]
        return _ratio((weights[:, positives] * beaten).sum(axis=1), pairs)

    return measure


def share(hits: NDArray[np.bool_], among: NDArray[np.bool_]) -> Measure:
    """The share of the images `among` that are `hits`: sensitivity, or specificity."""
    return lambda weights: _ratio(weights @ (hits & among), weights @ among)


def observed(measure: Measure, images: int) -> float:
    """A measure's value on the images as they are."""
    return float(measure(np.ones((1, images)))[0])


def interval(measure: Measure, patients: Sequence[str]) -> tuple[float, float]:
    """The 95% percentile interval. A patient's images are drawn together, and the seed is fixed."""
    values = np.concatenate([measure(weights) for weights in _resamples(patients)])
    low, high = np.nanquantile(values, [0.025, 0.975])
    return float(low), float(high)


def _resamples(patients: Sequence[str]) -> Iterator[Array]:
    distinct, owner = np.unique(patients, return_inverse=True)
    rng, count = np.random.default_rng(0), len(distinct)
    for _ in range(RESAMPLES // _AT_ONCE):
        yield rng.multinomial(count, np.full(count, 1 / count), _AT_ONCE)[:, owner].astype(float)


def _ratio(above: Array, below: Array) -> Array:
    return above / np.where(below > 0, below, np.nan)
