"""Divide a labelled set by one of its columns."""

import itertools

import numpy as np
from numpy.typing import NDArray

from eyedge.errors import RecipeError
from eyedge.evaluation.labels import LabelledSet
from eyedge.tables import column_name

_MOST_GROUPS = 50
_MOST_GRADES = 8  # a numeric column with more values than this is a measurement


def subgroups(labelled: LabelledSet, by: str) -> dict[str, NDArray[np.intp]]:
    """The rows of each group, by its title.

    `by` is a column, or `column:40,60` to cut a measurement there. One with no cuts is halved.
    """
    name, _, cuts = (by, "", "") if column_name(by) in labelled.rows[0] else by.partition(":")
    entries = np.array(labelled.require(name).text(name))
    distinct = np.unique(entries[entries != ""]).tolist()
    try:
        edges = sorted({float(cut) for cut in cuts.split(",")}) if cuts else []
        numbers = np.array([float(entry or "nan") for entry in entries])
    except ValueError as error:
        if cuts:
            raise RecipeError(f"{labelled.source}: cannot cut {name} at {cuts}: {error}") from error
    else:
        if not edges and len(distinct) > _MOST_GRADES:
            edges = [float(np.nanmedian(numbers))]
    if edges:
        spans = (f"{low:g} to under {high:g}" for low, high in itertools.pairwise(edges))
        titles = [f"under {edges[0]:g}", *spans, f"{edges[-1]:g} or over"]
        bands = np.where(np.isnan(numbers), -1, np.digitize(numbers, edges))
        groups = {title: bands == band for band, title in enumerate(titles)}
    elif len(distinct) > _MOST_GROUPS:
        raise RecipeError(
            f"{labelled.source}: {name} has {len(distinct)} values, "
            f"and a column may make at most {_MOST_GROUPS} subgroups"
        )
    else:
        groups = {entry: entries == entry for entry in distinct}
    groups["not given"] = groups.get("not given", False) | (entries == "")
    return {
        f"{name}: {title}": np.flatnonzero(rows) for title, rows in groups.items() if rows.any()
    }
