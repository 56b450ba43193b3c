"""A diagnostic accuracy study: everything in `evaluation.json`, and how it is worked out."""

import dataclasses
import datetime
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from eyedge.errors import RecipeError
from eyedge.evaluation import binomial
from eyedge.evaluation.accuracy import Accuracy, Difference, Protocol, accuracy, differences
from eyedge.evaluation.agreement import Concordance
from eyedge.evaluation.bootstrap import Bootstrap, Estimate
from eyedge.evaluation.cases import REFERRAL, WAYS, Cases, Level, Way, levels
from eyedge.evaluation.classes import Confusion
from eyedge.evaluation.graders import Agreement
from eyedge.evaluation.labels import LabelledSet
from eyedge.evaluation.robustness import Robustness
from eyedge.evaluation.scores import Scores
from eyedge.evaluation.subgroups import subgroups

Results = dict[Way, dict[str, Accuracy]]
"""Each way of counting the ungradable, and in it each finding and the combined decision."""

_WORST = 6  # of each kind, for each finding


class Count(msgspec.Struct):
    """Images, eyes or patients. Those with `no_score` showed no retina or could not be read."""

    cases: int
    ungradable: int
    no_score: int


class Mistake(msgspec.Struct):
    """A gradable image that was called wrongly. It was `missed`, or else a false alarm."""

    file: str
    missed: bool
    probability: float


class Study(msgspec.Struct, kw_only=True):
    """docs/evaluate.md explains each field. `unlabelled` findings refer, but have no labels."""

    labels: str
    protocol: Protocol
    subject: str = ""
    date: str = msgspec.field(default_factory=lambda: datetime.date.today().isoformat())
    thresholds: dict[str, float] = {}
    unlabelled: list[str] = []
    counts: dict[Level, Count] = {}
    results: dict[Level, Results] = {}
    sample_size: dict[str, binomial.Need] = {}
    subgroups: dict[str, Results] = {}
    against: str | None = None
    comparison: dict[Level, dict[str, dict[str, Difference]]] = {}
    graders: list[Agreement] = []
    artefacts: Mapping[str, Robustness] = {}
    mistakes: dict[str, list[Mistake]] = {}
    phenotypes: dict[str, Confusion] = {}
    scans: int = 0
    dice: dict[str, Estimate | None] = {}
    agreement: list[Concordance] = []


def assess(
    study: Study,
    labelled: LabelledSet,
    scores: Scores,
    by: Sequence[str],
    bootstrap: Bootstrap,
) -> dict[Level, Cases]:
    """Fill in the study's counts, results, subgroups and mistakes, and return its cases."""

    def results(cases: Cases) -> Results:
        whole = _results(cases, study.protocol, bootstrap)
        if cases.gradable.all():
            return dict.fromkeys(WAYS, whole)
        return {
            "all": whole,
            "gradable": _results(cases.only_gradable(), study.protocol, bootstrap),
        }

    found = levels(labelled, scores, bootstrap.owners)
    images = found["image"]
    study.subject, study.thresholds = scores.name, dict(scores.thresholds)
    study.unlabelled = [name for name in scores.probabilities if name not in images.labels]
    for level, cases in found.items():
        unscored = int(np.isnan(cases.probabilities[REFERRAL]).sum())
        study.counts[level] = Count(len(cases), int(np.sum(~cases.gradable)), unscored)
        study.results[level] = results(cases)
    for column in by:
        for title, rows in subgroups(labelled, column).items():
            study.subgroups[title] = results(images.take(rows))
    study.mistakes = {name: _mistakes(images, name, labelled) for name in images.labels}
    return found


def compare(
    study: Study,
    labelled: LabelledSet,
    own: Mapping[Level, Cases],
    scores: Scores,
    bootstrap: Bootstrap,
) -> None:
    """Fill in the paired differences from another pack's scores. Ungradable counts as referred."""
    study.against, theirs = scores.name, levels(labelled, scores, bootstrap.owners)
    shared = [name for name in own["image"].labels if name in theirs["image"].labels]
    if shared == [REFERRAL]:
        raise RecipeError(f"{scores.name} and {study.subject} have no labelled finding in common")
    for level, cases in own.items():
        other = dataclasses.replace(theirs[level], labels=cases.labels)
        study.comparison[level] = {
            name: differences(cases, other, name, study.protocol, bootstrap) for name in shared
        }


def conclude(study: Study, expected: Sequence[float] | None) -> None:
    """Once the intervals are in, judge the comparison and size a study of the combined decision.

    `expected` is the true sensitivity and specificity to plan for. The default is those observed.
    """
    for findings in study.comparison.values():
        for measures in findings.values():
            for difference in measures.values():
                difference.conclude()
    protocol, tests = study.protocol, []
    if study.results:
        found = list(study.results.values())[-1]["all"][REFERRAL]
        tests = [found.sensitivity_test, found.specificity_test]
    for place, (name, goal, share) in enumerate(
        [
            ("sensitivity", protocol.sensitivity, protocol.prevalence),
            ("specificity", protocol.specificity, 1 - protocol.prevalence),
        ]
    ):
        cases = tests[place].cases if tests else None
        if expected:
            study.sample_size[name] = binomial.need(goal, expected[place], share, cases)
        elif cases:
            study.sample_size[name] = binomial.need(goal, tests[place].hits / cases, share, None)


def _results(cases: Cases, protocol: Protocol, bootstrap: Bootstrap) -> dict[str, Accuracy]:
    return {name: accuracy(cases, name, protocol, bootstrap) for name in cases.labels}


def _mistakes(images: Cases, finding: str, labelled: LabelledSet) -> list[Mistake]:
    """The surest misses, then the surest false alarms."""
    found, margins = [], images.margins[finding]
    for label in (1, 0):
        wrong = (images.labels[finding] == label) & (images.referred(finding) != label)
        rows = np.flatnonzero(wrong & images.gradable)
        for row in rows[np.argsort(-np.abs(margins[rows]), kind="stable")][:_WORST].tolist():
            file = str(labelled.folder / labelled.rows[row]["file"])
            found.append(Mistake(file, bool(label), float(images.probabilities[finding][row])))
    return found
