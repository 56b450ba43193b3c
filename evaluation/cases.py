"""Images, eyes and patients as the cases of a study: what is true of each, and what was said."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from eyedge.errors import RecipeError
from eyedge.evaluation.bootstrap import Owners
from eyedge.evaluation.labels import LabelledSet, any_disease
from eyedge.evaluation.scores import Scores
from eyedge.evaluation.statistics import Array
from eyedge.imaging.origin import eye_named

Level = Literal["image", "eye", "patient"]
Way = Literal["all", "gradable"]
"""With `all`, an ungradable case counts as referred. With `gradable`, it is left out."""
WAYS: tuple[Way, ...] = ("all", "gradable")
REFERRAL = "referral"
"""The name of the combined decision, among those of the findings."""

_SIDES = {"right": 1, "left": 2, None: -1}
_EDGE = 1e-15


@dataclass(frozen=True)
class Cases:
    """By finding: the `labels`, `probabilities`, and `margins` by which those pass the threshold.

    A case with no score has no probability, and the highest margin.
    """

    owners: Owners
    gradable: NDArray[np.bool_]
    labels: Mapping[str, Array]
    probabilities: Mapping[str, Array]
    margins: Mapping[str, Array]

    @classmethod
    def of_images(cls, labelled: LabelledSet, scores: Scores, owners: Owners) -> "Cases":
        """`scores` are in the order of `labelled`, and have a threshold for every finding."""
        if not (labels := labelled.labels(scores.probabilities)):
            raise RecipeError(
                f"{labelled.source}: has no labels for any of {list(scores.probabilities)}"
            )
        margins = {
            name: _margins(values, scores.thresholds[name])
            for name, values in scores.probabilities.items()
        }
        table = np.array(list(scores.probabilities.values()), np.float64)
        return cls(
            owners,
            (scores.gradable != 0) & ~np.isnan(table).any(axis=0),
            {REFERRAL: any_disease(labels)} | labels,
            {REFERRAL: table.max(axis=0)} | {name: scores.probabilities[name] for name in labels},
            {REFERRAL: np.array([*margins.values()]).max(axis=0)} | {n: margins[n] for n in labels},
        )

    def __len__(self) -> int:
        return len(self.owners)

    def referred(self, finding: str) -> NDArray[np.bool_]:
        """Whether each case is called positive, or cannot be cleared."""
        return np.asarray((self.margins[finding] >= 0) | ~self.gradable)

    def take(self, rows: NDArray[np.intp]) -> "Cases":
        """Those cases."""
        columns = (self.labels, self.probabilities, self.margins)
        taken = ({name: values[rows] for name, values in each.items()} for each in columns)
        return Cases(self.owners[rows], self.gradable[rows], *taken)

    def only_gradable(self) -> "Cases":
        """Without the ungradable ones."""
        return self.take(np.flatnonzero(self.gradable))

    def by_eye(self, eyes: NDArray[np.intp], quality: Array) -> "Cases":
        """Judge each eye on its best capture. It has a finding if any capture is labelled so."""
        order = np.lexsort((-np.nan_to_num(quality), ~self.gradable, eyes))
        starts = np.unique(eyes[order], return_index=True)[1]
        best = self.take(order[starts])
        labels = {n: np.fmax.reduceat(values[order], starts) for n, values in self.labels.items()}
        return Cases(best.owners, best.gradable, labels, best.probabilities, best.margins)

    def by_patient(self) -> "Cases":
        """Judge each patient on the worse eye. Only one with every eye known can be healthy."""
        eyes = self.take(np.argsort(self.owners, kind="stable"))
        owners, starts = np.unique(eyes.owners, return_index=True)

        def worst(columns: Mapping[str, Array]) -> dict[str, Array]:
            return {name: np.maximum.reduceat(values, starts) for name, values in columns.items()}

        labels = {
            name: np.where(np.fmax.reduceat(eyes.labels[name], starts) == 1, 1, values)
            for name, values in worst(eyes.labels).items()
        }
        gradable = np.logical_and.reduceat(eyes.gradable, starts)
        return Cases(owners, gradable, labels, worst(eyes.probabilities), worst(eyes.margins))


def levels(labelled: LabelledSet, scores: Scores, owners: Owners) -> dict[Level, Cases]:
    """The cases at each level that the label file's `patient` and `eye` columns allow."""
    found: dict[Level, Cases] = {"image": Cases.of_images(labelled, scores, owners)}
    if not any(labelled.text("patient")):
        return found
    written = labelled.text("eye")
    known = {eye: _SIDES[eye_named(eye)] if eye else 0 for eye in set(written)}
    sides = np.array([known[eye] for eye in written])
    for row in np.flatnonzero(sides < 0)[:1]:
        file, eye = (labelled.rows[row][name] for name in ("file", "eye"))
        raise RecipeError(f"{labelled.source}: {file} has eye = {eye!r}; wanted right or left")
    if sides.any():
        # An image whose eye is not given is never taken for another capture of a known one.
        eyes = np.where(sides > 0, 2 * owners + sides, -1 - np.arange(len(sides)))
        found["eye"] = found["image"].by_eye(eyes, scores.quality)
    found["patient"] = found.get("eye", found["image"]).by_patient()
    return found


def _margins(probabilities: Array, threshold: float) -> Array:
    """In logits, which puts findings with different thresholds on one scale."""
    margins = logit(probabilities.clip(_EDGE, 1 - _EDGE)) - logit(
        np.clip(threshold, _EDGE, 1 - _EDGE)
    )
    signed = np.where(probabilities >= threshold, margins.clip(0), margins.clip(None, -_EDGE))
    return np.where(np.isnan(probabilities), np.inf, signed)
