"""Exact one-sided tests that a sensitivity or specificity is above a goal, and their power."""

import math

import msgspec
import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binom

from eyedge.evaluation.statistics import Array

ALPHA, POWER = 0.025, 0.8
_MOST_CASES = 200_000


class Test(msgspec.Struct):
    """`hits` of `cases` were right. The goal is `met` if `p` is at most 0.025."""

    hits: int
    cases: int
    goal: float
    p: float
    met: bool


class Need(msgspec.Struct):
    """How many `cases` give 80% power, and how many `patients` must be screened to find them.

    Both are None if `expected` is not far enough above the goal. `power` is this study's.
    """

    goal: float
    expected: float
    cases: int | None
    patients: int | None
    power: float | None


def above(hits: int, cases: int, goal: float) -> Test:
    """Test that the true share of hits is above `goal`."""
    p = float(binom.sf(hits - 1, cases, goal))
    return Test(hits, cases, goal, p, p <= ALPHA)


def mcnemar(only_one: int, only_other: int) -> float:
    """The exact two-sided p that two tests are alike, from the cases that only one got right."""
    return min(1.0, 2 * float(binom.cdf(min(only_one, only_other), only_one + only_other, 0.5)))


def power(cases: ArrayLike, goal: float, expected: float) -> Array:
    """The chance that the test is met, if the true share is `expected`."""
    return np.asarray(binom.sf(binom.isf(ALPHA, cases, goal), cases, expected))


def need(goal: float, expected: float, share: float, cases: int | None) -> Need:
    """Plan a study in which that `share` of patients are cases.

    An exact test's power rises like a saw's edge, so the size is that from which it stays high.
    """
    held = None if cases is None else float(power(cases, goal, expected))
    enough = next((n for n in 2 ** np.arange(18) if power(n, goal, expected) > 0.95), _MOST_CASES)
    if expected <= goal or enough == _MOST_CASES:
        return Need(goal, expected, None, None, held)
    sizes = np.arange(enough + 1)
    size = int(sizes[~(power(sizes, goal, expected) >= POWER)].max()) + 1
    return Need(goal, expected, size, math.ceil(size / share), held)
