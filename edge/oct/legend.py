"""What the values of a mask stand for. A class's name says how it is measured."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from eyedge.errors import ImageError, RecipeError

Mask = NDArray[np.uint8]
"""A class for each pixel of a B-scan, shaped (rows, columns)."""

Tissue = Literal[
    "background", "rnfl", "bm", "rpe", "disc", "vessel", "lamina", "alpha", "beta", "gamma", "other"
]
_COLUMNS = ("value", "name")
_SYNONYMS: dict[str, Tissue] = {
    "nfl": "rnfl",
    "bruchs membrane": "bm",
    "optic disc": "disc",
    "vessels": "vessel",
    "lc": "lamina",
    "lamina cribrosa": "lamina",
}


class Label(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One value of a mask. Several may share a name, and are then one class."""

    value: Annotated[int, msgspec.Meta(ge=0, le=255)]
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=64)]

    @property
    def tissue(self) -> Tissue:
        words = " ".join(re.findall("[a-z]+", self.name.lower().replace("'", "")))
        words = re.sub("^(ppa|atrophy) ", "", words)
        known: dict[str, Tissue] = {name: name for name in get_args(Tissue)}
        return (known | _SYNONYMS).get(words, "other")


Legend = Sequence[Label]
_OCT_ONH = "background,RNFL,BM,BM,lamina,vessel,PPA alpha,PPA alpha,PPA beta,PPA gamma"
OCT_ONH: Legend = tuple(Label(*pair) for pair in enumerate(_OCT_ONH.split(",")))
"""The labels of Driessen et al.'s network."""


def read_legend(path: Path) -> Legend:
    """Read a table with the columns `value` and `name`. The name `oct-onh` is built in."""
    if path.name == "oct-onh":
        return OCT_ONH
    from eyedge.tables import read_table  # every pack imports this module, and few need that

    try:
        rows = [{key: row[key] for key in _COLUMNS} for row in read_table(path, _COLUMNS)]
        legend = msgspec.convert(rows, tuple[Label, ...], strict=False)
    except RecipeError as error:
        raise ImageError(str(error)) from error
    except msgspec.ValidationError as error:
        raise ImageError(
            f"{path}: is not a table of each `value` and its `name`: {error}"
        ) from error
    if len({label.value for label in legend}) < len(legend):
        raise ImageError(f"{path}: gives a value twice")
    if len(classes_of(legend)) < 2 or all(label.tissue != "background" for label in legend):
        raise ImageError(f"{path}: needs a class named background, and another")
    return legend


def classes_of(legend: Legend) -> tuple[Label, ...]:
    """The first label of each name, with the background before the rest."""
    first = {label.name: label for label in reversed(legend)}
    return tuple(sorted(first.values(), key=lambda c: (c.tissue != "background", c.value)))


def numbered(mask: NDArray[np.integer], legend: Legend, source: object) -> Mask:
    """Turn a mask's values into places in `classes_of(legend)`."""
    names = [label.name for label in classes_of(legend)]
    places = np.full(257, -1, np.int16)
    for label in legend:
        places[label.value] = names.index(label.name)
    found = places[mask if mask.dtype == np.uint8 else mask.clip(-1, 256)]
    if found.min() < 0:
        raise ImageError(f"{source}: has the value {mask[found < 0][0]}, which the legend lacks")
    return np.asarray(found, np.uint8)


def merged(mask: Mask, classes: Legend) -> Mask:
    """From places in `classes`, which may share names, to those in `classes_of(classes)`."""
    values = np.array([label.value for label in classes], np.uint8)
    return np.asarray(numbered(values, classes, "")[mask], np.uint8)


def tissue_changed(wanted: NDArray[np.integer], found: Mask) -> float:
    """Of the pixels that either mask does not call class 0, the share on which they differ."""
    if wanted.shape != found.shape or not (tissue := np.count_nonzero(wanted | found)):
        return 1.0
    return int(np.count_nonzero(wanted != found)) / int(tissue)
