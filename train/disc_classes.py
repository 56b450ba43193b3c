"""Each disc's class and split, and the copies that make rare classes as common as the rest."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold

from eyedge.errors import RecipeError
from eyedge.evaluation.classes import class_name
from eyedge.evaluation.labels import SPLITS, LabelledSet
from eyedge.train import augment, splits
from eyedge.train.disc_recipe import Discs
from eyedge.train.squares import Squares, fingerprint, write_whole

Rows = NDArray[np.intp]
_FEWEST_PATIENTS, _MOST_CLASSES = 5, 20
_TEST_PARTS = 5  # one of which is held out


def classed(data: Discs) -> LabelledSet:
    """The rows that have a class. It and the graders' are spelt as a pack will, and merged."""
    whole = LabelledSet.whole(data.labels).showing(data.shows)
    if data.labels.is_dir():
        folders = (
            [p for p in Path(row["file"]).parent.parts if p not in SPLITS] for row in whole.rows
        )
        pairs = zip(whole.rows, folders, strict=True)
        whole = replace(whole, rows=[{**row, data.column: "".join(own[:1])} for row, own in pairs])
    columns = [data.column, *data.graders]
    given = {name: whole.require(name).text(name) for name in columns}
    is_binary = set(given[data.column]) <= {"", "0", "1"}

    def spelt(entry: str) -> str:
        return class_name(entry, data.column, is_binary)

    merged = {spelt(old): new for new, olds in data.merge.items() for old in olds}
    present = set(map(spelt, given[data.column])) - {""}
    if unknown := merged.keys() - present:
        raise RecipeError(
            f"{data.labels}: `merge` names {min(unknown)}, not one of {sorted(present)}"
        )
    rows = [
        {**row} | {c: merged.get(spelt(given[c][n]), spelt(given[c][n])) for c in columns}
        for n, row in enumerate(whole.rows)
    ]
    names = {row[data.column] for row in rows} - {""}
    if not 2 <= len(names) <= _MOST_CLASSES:
        raise RecipeError(
            f"{data.labels}: {data.column!r} has {len(names)} classes; wanted 2 to {_MOST_CLASSES}"
        )
    return replace(whole, rows=[row for row in rows if row[data.column]])


def divided(squares: Squares, data: Discs, seed: int) -> tuple[Squares, Squares]:
    """The training and test images: the table's own, or with a fifth of the patients held out."""
    if "split" in squares.labelled.rows[0]:
        if data.train == data.test:
            raise RecipeError("`train` and `test` must be different splits")
        squares = splits.divided(squares, [], seed)
        parts = squares.split(data.train), squares.split(data.test)
    else:
        _require_patients(squares, squares, data, _FEWEST_PATIENTS + 2)
        taught, held = folds_of(squares, squares.labelled.text(data.column), _TEST_PARTS, seed)[0]
        parts = squares.take(taught.tolist()), squares.take(held.tolist())
    for part, fewest in zip(parts, (_FEWEST_PATIENTS, 1), strict=True):
        _require_patients(part, squares, data, fewest)
    return parts


def folds_of(
    squares: Squares, classes: list[str], count: int, seed: int
) -> list[tuple[Rows, Rows]]:
    """Stratified, with each patient and each photograph's duplicates on one side."""
    divider = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
    return list(divider.split(classes, classes, splits.owners(squares)))


def balanced(
    squares: Squares, classes: Rows, copies: int, seed: int, cache: Path
) -> tuple[Squares, Rows]:
    """The images, then altered copies until each class is `copies` times the largest's size.

    Also returns the original of each row, whose side of any split it must take.
    """
    sizes, origins, cached = np.bincount(classes), list(range(len(squares))), list(squares.cached)
    for number, size in enumerate(sizes):
        rng = np.random.default_rng([seed, number])
        members = rng.permutation(np.flatnonzero(classes == number))
        for row in np.resize(members, copies * sizes.max() - size).tolist():
            framed = augment.turned(
                squares[row], rng.uniform(-10, 10), rng.uniform(1.05, 1.3), np.zeros(2)
            )
            noisy = (framed + rng.normal(0, rng.uniform(1, 5), framed.shape)).clip(0, 255)
            pixels = noisy.round().astype(np.uint8)
            cached.append(cache / f"{fingerprint(pixels)}.rgb")
            write_whole(cached[-1], pixels.tobytes())
            origins.append(row)
    return replace(squares, labelled=squares.labelled.take(origins), cached=cached), np.array(
        origins
    )


def _require_patients(part: Squares, whole: Squares, data: Discs, fewest: int) -> None:
    pairs = set(zip(part.labelled.text(data.column), part.labelled.patients, strict=True))
    for name in sorted(set(whole.labelled.text(data.column))):
        if (count := sum(own == name for own, _ in pairs)) < fewest:
            where = "" if part is whole else " in the training or the test split"
            raise RecipeError(
                f"{data.labels}: {name} has {count} patients{where}, and needs {fewest}. "
                "Add some, or `merge` it with another class."
            )
