"""Measures of a screening test.

A measure takes `weights`, shaped (resamples, images), and gives one value for each resample. It is
NaN where the resample lacks a class that it needs.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Measure = Callable[[Array], Array]

BINS = 10  # of equal width, for calibration


def auc(scores: NDArray[np.floating], labels: Array) -> Measure:
    """The area under the ROC curve. Ties count a half, and NaN labels not at all."""
    steps = np.unique(scores[labels == 1])
    # Negatives fall below, on or above each score that a positive has: bins 0 to 2n. Positives
    # take the next n bins, and the unlabelled the last.
    below, not_above = (np.searchsorted(steps, scores, side) for side in ("left", "right"))
    first, last = 2 * len(steps) + 1, 3 * len(steps) + 1
    bins = np.select([labels == 0, labels == 1], [below + not_above, first + below], last)

    def measure(weights: Array) -> Array:
        totals = np.array([np.bincount(bins, row, last + 1) for row in weights])
        negatives, positives = totals[:, :first], totals[:, first:last]
        running = negatives.cumsum(axis=1)
        beaten = running[:, 1::2] - negatives[:, 1::2] / 2
        return _ratio((positives * beaten).sum(axis=1), positives.sum(axis=1) * running[:, -1])

    return measure


def share(hits: NDArray[np.bool_] | Array, among: NDArray[np.bool_]) -> Measure:
    """The share of the images `among` that are `hits`, such as sensitivity; or any other mean."""
    above, below = np.where(among, hits, 0).astype(float), among.astype(float)
    return lambda weights: _ratio(weights @ above, weights @ below)


def remembered(measure: Measure) -> Measure:
    """For a measure that others are made from, so that it is worked out once a resample."""
    last: list[Array] = []

    def recall(weights: Array) -> Array:
        if not last or last[0] is not weights:
            last[:] = weights, measure(weights)
        return last[1]

    return recall


def predictive_value(right: Measure, other: Measure, prior: float) -> Measure:
    """Bayes' rule. PPV takes sensitivity, specificity and prevalence; NPV takes their opposites."""

    def measure(weights: Array) -> Array:
        true = right(weights) * prior
        return _ratio(true, true + (1 - other(weights)) * (1 - prior))

    return measure


def brier(probabilities: Array, labels: Array) -> Measure:
    """The mean squared error of the probabilities."""
    errors = probabilities - labels
    return share(errors**2, ~np.isnan(errors))


def calibration_error(probabilities: Array, labels: Array) -> Measure:
    """The gap between probability and frequency in each bin, averaged over the images."""
    known = np.flatnonzero(~np.isnan(probabilities - labels))
    known = known[np.argsort(probabilities[known])]
    errors = (probabilities - labels)[known]
    starts = np.unique(bin_of(probabilities[known]), return_index=True)[1]

    def measure(weights: Array) -> Array:
        own = weights.take(known, axis=1)
        gaps = np.add.reduceat(own * errors, starts, axis=1) if len(known) else own
        return _ratio(np.abs(gaps).sum(axis=1), own.sum(axis=1))

    return measure


def bin_of(probabilities: Array) -> NDArray[np.intp]:
    """Which of the `BINS` each probability falls in. An edge belongs to the bin below it."""
    return np.searchsorted(np.linspace(0, 1, BINS + 1)[1:-1], probabilities)


def kappa(one: NDArray[np.intp], other: NDArray[np.intp], quadratic: bool = False) -> Measure:
    """Cohen's kappa between two graders, whose grades are numbered from 0."""
    grades = np.arange(max(one.max(), other.max()) + 1)
    gaps = np.subtract.outer(grades, grades)
    cost = gaps**2 if quadratic else (gaps != 0).astype(int)
    first, second = (np.equal.outer(given, grades).astype(float) for given in (one, other))

    def measure(weights: Array) -> Array:
        by_chance = np.einsum("ri,ij,rj->r", weights @ first, cost, weights @ second)
        return 1 - _ratio(weights @ cost[one, other] * weights.sum(axis=1), by_chance)

    return measure


def icc(table: Array) -> Measure:
    """The intraclass correlation of a (subjects, raters) table: two-way, absolute, single.

    That is Shrout and Fleiss's ICC(2,1).
    """
    centred, raters = table - table.mean(), table.shape[1]

    def measure(weights: Array) -> Array:
        count = weights.sum(axis=1)
        means = weights @ centred / count[:, None]
        of_mean = count * raters * means.mean(axis=1) ** 2
        of_rows = raters * weights @ centred.mean(axis=1) ** 2 - of_mean
        of_columns = count * (means**2).sum(axis=1) - of_mean
        of_errors = weights @ (centred**2).sum(axis=1) - of_mean - of_rows - of_columns
        rows, columns = _ratio(of_rows, count - 1), of_columns / (raters - 1)
        errors = _ratio(of_errors, (count - 1) * (raters - 1))
        spread = rows + (raters - 1) * errors + raters * (columns - errors) / count
        return _ratio(rows - errors, spread)

    return measure


def limit(values: Array, deviations: float) -> Measure:
    """The mean, plus that many sample standard deviations."""
    centred = values - values.mean()

    def measure(weights: Array) -> Array:
        count = weights.sum(axis=1)
        mean = weights @ centred / count
        variance = _ratio(weights @ centred**2 - count * mean**2, count - 1).clip(0)
        return np.asarray(values.mean() + mean + deviations * np.sqrt(variance), np.float64)

    return measure


def difference(one: Measure, other: Measure) -> Measure:
    """One less the other, on the same resample."""
    return lambda weights: one(weights) - other(weights)


def observed(measure: Measure, images: int) -> float:
    """A measure's value on the images as they are."""
    return float(measure(np.ones((1, images)))[0])


def _ratio(above: Array, below: Array) -> Array:
    return above / np.where(below > 0, below, np.nan)
