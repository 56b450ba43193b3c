"""How far the people who graded a set agree with each other."""

import itertools
from collections.abc import Sequence

import msgspec
import numpy as np

from eyedge.errors import RecipeError
from eyedge.evaluation import statistics
from eyedge.evaluation.bootstrap import Bootstrap, Estimate
from eyedge.evaluation.labels import LabelledSet

_MOST_GRADES = 50


class Agreement(msgspec.Struct):
    """Two columns, on the images that both graded. `quadratic` is for three or more numbers."""

    graders: tuple[str, str]
    images: int
    agreed: Estimate | None
    kappa: Estimate | None
    quadratic: Estimate | None


def agreements(
    labelled: LabelledSet, columns: Sequence[str], bootstrap: Bootstrap
) -> list[Agreement]:
    """Cohen's kappa for each pair of columns."""
    found = []
    for pair in itertools.combinations(columns, 2):
        entries = np.array([labelled.require(name).text(name) for name in pair])
        both = (entries != "").all(axis=0)
        entries, owners = entries[:, both], bootstrap.owners[both]
        numbered = all(entry.isdecimal() for entry in entries.flat)
        grades, given = np.unique(entries.astype(int) if numbered else entries, return_inverse=True)
        if not 0 < len(grades) <= _MOST_GRADES:
            raise RecipeError(
                f"{labelled.source}: {' and '.join(pair)} give {len(grades)} different grades to "
                f"the images that both graded; wanted 1 to {_MOST_GRADES}"
            )
        one, other = given.reshape(2, -1)
        same, patients = statistics.share(one == other, np.ones(len(one), bool)), len(set(owners))
        estimates = [
            bootstrap.estimate(measure, owners, patients) if wanted else None
            for measure, wanted in (
                (same, True),
                (statistics.kappa(one, other), True),
                (statistics.kappa(one, other, quadratic=True), numbered and len(grades) > 2),
            )
        ]
        found.append(Agreement(pair, len(one), *estimates))
    return found
