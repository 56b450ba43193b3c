"""95% percentile intervals from resampling patients, each with all of their images."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from eyedge.evaluation.statistics import Array, Measure, observed

RESAMPLES = 1000
_TAIL = 0.025
_AT_ONCE = 2**17  # weights, so that they stay in the processor's cache

Owners = NDArray[np.intp]
"""The number of the patient to whom each image, or eye, belongs."""


class Estimate(msgspec.Struct):
    """A measure, and its interval."""

    value: float
    low: float = np.nan
    high: float = np.nan

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


class Bootstrap:
    """A context that gathers measures, and at its end gives them intervals from the same draws.

    The seed is fixed, so a study always gives the same figures.
    """

    def __init__(self, patients: Sequence[str], resamples: int = RESAMPLES) -> None:
        distinct, self.owners = np.unique(patients, return_inverse=True)
        self._patients, self._resamples = len(distinct), resamples
        self._asked: dict[int, tuple[Owners, list[tuple[Measure, Estimate, int, float]]]] = {}

    def __enter__(self) -> "Bootstrap":
        return self

    def estimate(
        self, measure: Measure, owners: Owners, patients: int = 0, least: float = 0
    ) -> Estimate | None:
        """None if the measure is undefined, as sensitivity is where no one has the disease.

        Where every resample agrees, as when all ten of ten eyes were caught, the interval would
        have no width. It is then the exact binomial one for that many `patients`, cut off at
        `least` and 1.
        """
        if np.isnan(value := observed(measure, len(owners))):
            return None
        asked = self._asked.setdefault(id(owners), (owners, []))[1]
        asked.append((measure, estimate := Estimate(value), patients, least))
        return estimate

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            return
        drawn: dict[int, list[Array]] = {}
        for weights in self.weights():
            for owners, asked in self._asked.values():
                own = weights.take(owners, axis=1)
                for measure, estimate, _patients, _least in asked:
                    drawn.setdefault(id(estimate), []).append(measure(own))
        for _owners, asked in self._asked.values():
            for _measure, estimate, patients, least in asked:
                low, high = _bounds(drawn[id(estimate)])
                if patients and high - low < 1e-9:
                    slack = 1 - _TAIL ** (1 / patients)
                    low, high = max(low - slack, least), min(high + slack, 1)
                estimate.low, estimate.high = low, high

    def weights(self) -> Iterator[Array]:
        """How often each patient is drawn, for a few resamples at a time."""
        rng, count = np.random.default_rng(0), self._patients
        step = max(1, _AT_ONCE // len(self.owners))
        for done in range(0, self._resamples, step):
            draws = (rng.integers(count, size=count) for _ in range(done, self._resamples)[:step])
            yield np.array([np.bincount(draw, minlength=count) for draw in draws], float)


def pooled(measures: Sequence[Measure], patients: Sequence[str], resamples: int) -> Estimate | None:
    """The mean of several runs' measures, with an interval from all their resamples together."""
    bootstrap = Bootstrap(patients, resamples)
    if np.isnan(mean := float(np.mean([observed(each, len(patients)) for each in measures]))):
        return None
    draws = (weights.take(bootstrap.owners, axis=1) for weights in bootstrap.weights())
    return Estimate(mean, *_bounds([each(weights) for weights in draws for each in measures]))


def interval(measure: Measure, patients: Sequence[str]) -> tuple[float, float]:
    """The plain percentile interval of one measure of some images."""
    with Bootstrap(patients) as bootstrap:
        estimate = bootstrap.estimate(measure, bootstrap.owners)
    return (estimate.low, estimate.high) if estimate else (np.nan, np.nan)


def _bounds(values: Sequence[Array]) -> tuple[float, float]:
    low, high = np.nanquantile(np.concatenate(values), [_TAIL, 1 - _TAIL])
    return float(low), float(high)
