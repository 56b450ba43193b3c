"""How far devices agree on a measurement: the ICC, and Bland and Altman's limits."""

import itertools
from collections.abc import Sequence

import msgspec
import numpy as np
from matplotlib.figure import Figure

from eyedge.errors import RecipeError
from eyedge.evaluation import statistics
from eyedge.evaluation.bootstrap import Bootstrap, Estimate
from eyedge.evaluation.labels import LabelledSet
from eyedge.evaluation.page import BLUE, GREY, RED, plotted
from eyedge.evaluation.statistics import Array

_FEWEST = 3
_Z = 1.96


class Concordance(msgspec.Struct):
    """On the rows that have every one of `columns`. A difference is the first less the second."""

    columns: tuple[str, ...]
    rows: int
    icc: Estimate | None
    bias: Estimate | None = None
    lower_limit: Estimate | None = None
    upper_limit: Estimate | None = None


def concordances(labelled: LabelledSet, columns: Sequence[str]) -> list[Concordance]:
    """Each pair of columns, and then all of them together if there are more than two."""
    groups = [*itertools.combinations(columns, 2), *[tuple(columns)] * (len(columns) > 2)]
    found = []
    for group in groups:
        table, patients = _complete(labelled, group)
        with Bootstrap(patients) as bootstrap:
            owners = bootstrap.owners
            own = Concordance(group, len(table), bootstrap.estimate(statistics.icc(table), owners))
            if len(group) == 2:
                own.bias, own.lower_limit, own.upper_limit = (
                    bootstrap.estimate(statistics.limit(table[:, 0] - table[:, 1], z), owners)
                    for z in (0, -_Z, _Z)
                )
        found.append(own)
    return found


def bland_altman(labelled: LabelledSet, pair: Concordance) -> str:
    """The plot, beside one column against the other."""
    one, other = _complete(labelled, pair.columns)[0].T
    first, second = (name.replace("$", r"\$") for name in pair.columns)
    figure = Figure((10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot((one + other) / 2, one - other, ".", color=BLUE)
    for line, colour in ((pair.bias, GREY), (pair.lower_limit, RED), (pair.upper_limit, RED)):
        if line:
            left.axhline(line.value, color=colour, linestyle="--")
            left.axhspan(line.low, line.high, color=colour, alpha=0.12, linewidth=0)
    left.set(xlabel="Mean of the two", ylabel=f"{first} less {second}")
    right.plot(other, one, ".", color=BLUE)
    right.axline((other.mean(), other.mean()), slope=1, color=GREY, linestyle=":")
    right.set(xlabel=second, ylabel=first)
    return plotted(figure)


def _complete(labelled: LabelledSet, columns: Sequence[str]) -> tuple[Array, list[str]]:
    table = np.array([_numbers(labelled, name) for name in columns]).T
    if len(whole := np.flatnonzero(~np.isnan(table).any(axis=1))) < _FEWEST:
        raise RecipeError(
            f"{labelled.source}: {len(whole)} rows have {' and '.join(columns)}; wanted {_FEWEST}"
        )
    return table[whole], labelled.take(whole.tolist()).patients


def _numbers(labelled: LabelledSet, name: str) -> Array:
    try:
        values = np.array([float(entry or "nan") for entry in labelled.require(name).text(name)])
        if np.isinf(values).any():
            raise ValueError("one is infinite")
    except ValueError as error:
        raise RecipeError(f"{labelled.source}: {name!r} must hold numbers: {error}") from error
    return values
