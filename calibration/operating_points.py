"""Choose thresholds on labelled validation images."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from eyedge.errors import RecipeError
from eyedge.pack.manifest import Validation

Array = NDArray[np.float64]

GRADES = {"good": 1.0, "usable": 1.0, "reject": 0.0}
FEWEST_PER_CLASS = 5
_EDGE = 1e-6  # a threshold lies strictly between 0 and 1


def finding_thresholds(
    scores: Mapping[str, Array],
    labels: Mapping[str, Array],
    specificity: float,
    priority: Mapping[str, float],
    stated: Mapping[str, float],
) -> dict[str, float]:
    """The lowest thresholds at which "any finding refers" still clears that share of healthy eyes.

    The findings' false-positive rates rise together, each in proportion to its `priority`
    (default 1), so no threshold hangs on a handful of positives. A finding stops spending false
    alarms at half the score of its faintest positive. Thresholds in `stated` are left alone.
    """
    free = [name for name in scores if name not in stated]
    for name in free:
        _require_both_classes(name, labels[name])
    healthy = healthy_eyes(labels)
    if healthy.sum() < FEWEST_PER_CLASS:
        raise RecipeError(f"fewer than {FEWEST_PER_CLASS} images are labelled 0 for every finding")

    def at(rate: float) -> dict[str, float]:
        thresholds = dict(stated)
        for name in free:
            negatives, positives = (scores[name][labels[name] == label] for label in (0, 1))
            quantile = np.quantile(negatives, max(1 - rate * priority.get(name, 1), 0))
            thresholds[name] = _inside(max(quantile, positives.min() / 2) + _EDGE)
        return thresholds

    def holds(rate: float) -> bool:
        return bool(np.mean(~_referred(scores, at(rate))[healthy]) >= specificity)

    low, high = 0.0, 1 / min([1, *priority.values()])
    if not holds(low):
        raise RecipeError(f"no thresholds reach a specificity of {specificity}")
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return at(low)


def combined_rule(
    scores: Mapping[str, Array], labels: Mapping[str, Array], thresholds: Mapping[str, float]
) -> Validation:
    """Score "any finding refers" on the eyes that are known to be diseased or healthy."""
    referred, healthy = _referred(scores, thresholds), healthy_eyes(labels)
    diseased = np.any([column == 1 for column in labels.values()], axis=0)
    if not diseased.any():
        raise RecipeError("no image is labelled 1 for any finding")
    return Validation(
        diseased=int(diseased.sum()),
        healthy=int(healthy.sum()),
        sensitivity=float(referred[diseased].mean()),
        specificity=float(1 - referred[healthy].mean()),
    )


def confident_threshold(spoiled_healthy: Array, threshold: float) -> float:
    """The score that a bad capture of a healthy eye reaches one time in a hundred; 0.5 at least."""
    return max(float(np.quantile(spoiled_healthy, 0.99)), threshold, 0.5)


def gate_thresholds(
    scores: Mapping[str, Array], gradable: Array, rejects_caught: float
) -> dict[str, float]:
    """Catch that share of the rejects, and take nearly every real fundus for a retina."""
    _require_both_classes("quality", gradable)
    return {
        "gradable": _inside(np.quantile(scores["gradable"][gradable == 0], rejects_caught)),
        "retina": float(np.clip(np.quantile(scores["retina"], 0.005), _EDGE, 0.9)),
    }


def healthy_eyes(labels: Mapping[str, Array]) -> NDArray[np.bool_]:
    """Which rows are known to have none of the findings."""
    return np.asarray(np.all([column == 0 for column in labels.values()], axis=0))


def _referred(scores: Mapping[str, Array], thresholds: Mapping[str, float]) -> NDArray[np.bool_]:
    return np.asarray(np.any([scores[name] >= thresholds[name] for name in scores], axis=0))


def _require_both_classes(name: str, labels: Array) -> None:
    ones, zeros = int(np.sum(labels == 1)), int(np.sum(labels == 0))
    if min(ones, zeros) < FEWEST_PER_CLASS:
        raise RecipeError(
            f"{name} has {ones} positive and {zeros} negative images; "
            f"a threshold needs {FEWEST_PER_CLASS} of each"
        )


def _inside(threshold: float | np.floating) -> float:
    return float(np.clip(threshold, _EDGE, 1 - _EDGE))
