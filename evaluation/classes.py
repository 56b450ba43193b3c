"""How well one of several classes is named: the confusion matrix, and figures for each."""

import re
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from eyedge.errors import RecipeError
from eyedge.evaluation import statistics
from eyedge.evaluation.bootstrap import Bootstrap, Estimate
from eyedge.evaluation.labels import LabelledSet
from eyedge.evaluation.statistics import Array
from eyedge.screening import Result


class ClassFigures(msgspec.Struct):
    images: int
    sensitivity: Estimate | None
    specificity: Estimate | None
    precision: Estimate | None
    f1: Estimate | None
    auc: Estimate | None


class Confusion(msgspec.Struct):
    """`matrix` has a row for each true class, and a column for each class that was named."""

    matrix: list[list[int]]
    accuracy: Estimate | None
    balanced_accuracy: Estimate | None
    kappa: Estimate | None
    classes: dict[str, ClassFigures]

    def lines(self) -> Iterator[str]:
        yield f"Accuracy {self.accuracy}, balanced accuracy {self.balanced_accuracy}.\n"
        for name, own in self.classes.items():
            yield f"- `{name}`, {own.images} images: sensitivity {own.sensitivity}, AUC {own.auc}."


def confusion(
    names: Sequence[str], truth: NDArray[np.intp], shares: Array, patients: Sequence[str]
) -> Confusion:
    """`shares` has each image's probability of each class."""
    named, count, everyone = shares.argmax(axis=1), len(names), np.ones(len(truth), bool)
    with Bootstrap(patients) as bootstrap:
        owners, figures, recalls = bootstrap.owners, {}, []

        def share(hits: NDArray[np.bool_], among: NDArray[np.bool_]) -> Estimate | None:
            return bootstrap.estimate(
                statistics.share(hits, among), owners, len(set(owners[among]))
            )

        def f1(true: NDArray[np.bool_], said: NDArray[np.bool_]) -> Estimate | None:
            overlap = statistics.share(true & said, true | said)
            return bootstrap.estimate(lambda weights: 2 - 2 / (1 + overlap(weights)), owners)

        for number, name in enumerate(names):
            true, said = truth == number, named == number
            recalls.append(statistics.share(said, true))
            area = statistics.auc(shares[:, number], true.astype(float))
            auc = bootstrap.estimate(area, owners, len(set(owners[true])), 0.5)
            rates = share(said, true), share(~said, ~true), share(true, said)
            figures[name] = ClassFigures(int(true.sum()), *rates, f1(true, said), auc)
        matrix = np.bincount(truth * count + named, minlength=count**2).reshape(count, count)

        def balanced(weights: Array) -> Array:
            return np.asarray(np.nanmean([each(weights) for each in recalls], axis=0), np.float64)

        return Confusion(
            matrix.tolist(),
            share(named == truth, everyone),
            bootstrap.estimate(balanced, owners, len(set(owners)), 1 / count),
            bootstrap.estimate(statistics.kappa(truth, named), owners),
            figures,
        )


def class_name(entry: str, column: str, is_binary: bool) -> str:
    """A table's entry as a pack spells it. 0 and 1 in column x become no_x and x."""
    if is_binary and entry in ("0", "1"):
        entry = f"no {column}" if entry == "0" else column
    name = re.sub(r"[\s-]+", "_", entry.lower())
    return f"class_{name}" if name[:1].isdigit() else name


def phenotypes_of(labelled: LabelledSet, results: Sequence[Result]) -> dict[str, Confusion]:
    """For each phenotype that has labels. `results` are in order."""
    found = {}
    for name, first in {k: v for result in results for k, v in result.phenotypes.items()}.items():
        names = list(first.probabilities)
        if (truth := truth_for(labelled, name, names)) is not None:
            rows = [n for n, r in enumerate(results) if name in r.phenotypes and truth[n] >= 0]
            shares = [list(results[n].phenotypes[name].probabilities.values()) for n in rows]
            if rows:
                patients = labelled.take(rows).patients
                found[name] = confusion(names, truth[rows], np.array(shares), patients)
    return found


def truth_for(labelled: LabelledSet, name: str, names: Sequence[str]) -> NDArray[np.intp] | None:
    """Each row's class or -1, from the column called `name`, or that of 0s and 1s."""
    binary = [c for c in labelled.rows[0] if {class_name(e, c, True) for e in "01"} == set(names)]
    if not (columns := binary or [name] * (name in labelled.rows[0])):
        return None
    entries = [class_name(entry, columns[0], bool(binary)) for entry in labelled.text(columns[0])]
    if unknown := set(entries) - {"", *names}:
        raise RecipeError(f"{labelled.source}: {name} has {min(unknown)!r}, not one of {names}")
    return np.array([names.index(entry) if entry else -1 for entry in entries])
