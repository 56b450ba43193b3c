"""Choose thresholds and fit probabilities on labelled images."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eyedge.calibration.margins import FEWEST_PER_CLASS
from eyedge.errors import RecipeError
from eyedge.evaluation.labels import any_disease
from eyedge.evaluation.statistics import Array
from eyedge.pack.manifest import Validation
from eyedge.pack.model import sigmoid

GRADES = {"good": 1.0, "usable": 1.0, "reject": 0.0}
_EDGE = 1e-9  # a threshold lies strictly between 0 and 1


class Targets(NamedTuple):
    """The combined rule's specificity, and by finding its sensitivity and share of false alarms."""

    specificity: float
    sensitivity: Mapping[str, float]
    priority: Mapping[str, float]


def finding_thresholds(
    scores: Mapping[str, Array],
    labels: Mapping[str, Array],
    targets: Targets,
    stated: Mapping[str, float],
) -> dict[str, float]:
    """The lowest thresholds at which "any finding refers" still clears that share of healthy eyes.

    Each finding first gets its target sensitivity. With the specificity that is left, their
    false-positive rates rise together, each in proportion to its priority (default 1), so no
    threshold hangs on a handful of positives. A finding stops spending false alarms at half the
    score of its faintest positive. Thresholds in `stated` are left alone.
    """
    free = [name for name in scores if name not in stated]
    if unfitted := sorted({*targets.sensitivity, *targets.priority} - set(free)):
        raise RecipeError(f"there are targets for {unfitted}, but the findings to fit are {free}")
    for name in free:
        require_both_classes(name, labels[name])
    healthy = any_disease(labels) == 0
    if healthy.sum() < FEWEST_PER_CLASS:
        raise RecipeError(f"fewer than {FEWEST_PER_CLASS} images are labelled 0 for every finding")

    def at(rate: float, ambition: float = 1) -> dict[str, float]:
        thresholds = dict(stated)
        for name in free:
            negatives, positives = (scores[name][labels[name] == label] for label in (0, 1))
            share = max(1 - rate * targets.priority.get(name, 1), 0)
            lowest = max(np.nextafter(np.quantile(negatives, share), 2), positives.min() / 2)
            wanted = ambition * targets.sensitivity.get(name, 0)
            if caught := int(np.ceil(round(wanted * len(positives), 9))):
                lowest = min(lowest, np.sort(positives)[-caught])
            thresholds[name] = _between(scores[name], lowest)
        return thresholds

    def holds(thresholds: Mapping[str, float]) -> bool:
        return bool(np.mean(~_referred(scores, thresholds)[healthy]) >= targets.specificity)

    if not holds(at(0, ambition=0)):
        fixed = f", since those of {list(stated)} are not being fitted and refer healthy eyes too"
        raise RecipeError(
            f"no thresholds reach a specificity of {targets.specificity}{fixed if stated else ''}"
        )
    if not holds(at(0)):
        ambition = _most(lambda ambition: holds(at(0, ambition)), 1)
        reachable = ", ".join(
            f"{name}={np.floor(100 * ambition * wanted) / 100}"
            for name, wanted in targets.sensitivity.items()
        )
        raise RecipeError(
            f"those sensitivities leave a combined specificity of "
            f"{combined_rule(scores, labels, at(0)).specificity:.3f}. Ask for that, or keep "
            f"{targets.specificity} with {reachable}"
        )
    return at(_most(lambda rate: holds(at(rate)), 1 / min([1, *targets.priority.values()])))


def combined_rule(
    scores: Mapping[str, Array], labels: Mapping[str, Array], thresholds: Mapping[str, float]
) -> Validation:
    """Score "any finding refers" on the eyes that are known to be diseased or healthy."""
    referred, diseased = _referred(scores, thresholds), any_disease(labels)
    if not (diseased == 1).any():
        raise RecipeError("no image is labelled 1 for any finding")
    return Validation(
        diseased=int(np.sum(diseased == 1)),
        healthy=int(np.sum(diseased == 0)),
        sensitivity=float(referred[diseased == 1].mean()),
        specificity=float(1 - referred[diseased == 0].mean()),
    )


def fit_probability(name: str, logits: Array, labels: Array) -> tuple[float, float]:
    """Platt's slope and intercept. His softened labels keep them finite when the classes part."""
    require_both_classes(name, labels)
    ones, zeros, known = np.sum(labels == 1), np.sum(labels == 0), ~np.isnan(labels)
    wanted = np.where(labels[known] == 1, (ones + 1) / (ones + 2), 1 / (zeros + 2))
    design = np.column_stack([logits[known], np.ones(len(wanted))])
    fitted = np.zeros(2)
    for _ in range(100):
        probability = sigmoid(design @ fitted)
        curvature = design.T * (probability * (1 - probability)) @ design
        fitted += 0.5 * np.linalg.lstsq(curvature, design.T @ (wanted - probability), rcond=None)[0]
    if not (fitted[0] > 0 and np.ptp(logits[known]) > 0):
        raise RecipeError(f"the scores for {name} do not rise with its labels")
    return float(fitted[0]), float(fitted[1])


def confident_threshold(spoiled_healthy: Array, threshold: float) -> float:
    """The score that a bad capture of a healthy eye reaches one time in a hundred; 0.5 at least."""
    return max(float(np.quantile(spoiled_healthy, 0.99)), threshold, 0.5)


def gate_thresholds(
    scores: Mapping[str, Array], gradable: Array, rejects_caught: float
) -> dict[str, float]:
    """Catch that share of the rejects, and take nearly every real fundus for a retina."""
    require_both_classes("quality", gradable)
    return {
        "gradable": as_threshold(np.quantile(scores["gradable"][gradable == 0], rejects_caught)),
        "retina": float(np.clip(np.quantile(scores["retina"], 0.005), _EDGE, 0.9)),
    }


def has_both_classes(labels: Array) -> bool:
    """Whether there are enough positives and negatives to fit anything."""
    return bool(min(np.sum(labels == 1), np.sum(labels == 0)) >= FEWEST_PER_CLASS)


def require_both_classes(name: str, labels: Array) -> None:
    """Raise RecipeError if there are not."""
    if not has_both_classes(labels):
        ones, zeros = int(np.sum(labels == 1)), int(np.sum(labels == 0))
        raise RecipeError(
            f"{name} has {ones} positive and {zeros} negative images; "
            f"a threshold needs {FEWEST_PER_CLASS} of each"
        )


def _referred(scores: Mapping[str, Array], thresholds: Mapping[str, float]) -> NDArray[np.bool_]:
    return np.asarray(np.any([scores[name] >= thresholds[name] for name in scores], axis=0))


def _between(scores: Array, threshold: float) -> float:
    """A threshold that divides `scores` as this one does, but from the middle of their gap.

    One that touches a score would flip that image at the least rounding.
    """
    below, above = scores[scores < threshold], scores[scores >= threshold]
    return as_threshold((below.max(initial=0) + above.min(initial=1)) / 2)


def _most(holds: Callable[[float], bool], high: float) -> float:
    """The largest value up to `high` that holds, given that 0 does."""
    low = 0.0
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def as_threshold(probability: float | np.floating) -> float:
    """The nearest value that a pack can hold as a threshold."""
    return float(np.clip(probability, _EDGE, 1 - _EDGE))
