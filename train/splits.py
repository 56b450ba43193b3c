"""Keep each patient, and each photograph, in one split."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from eyedge.errors import RecipeError
from eyedge.evaluation.labels import SPLITS, LabelledSet
from eyedge.imaging import Pixels, Subject
from eyedge.train.squares import Squares

_SHARES = (0.8, 0.1, 0.1)
_SAME = 0.93  # correlation of fine detail; two captures of one eye are well below it
_AT_ONCE = 2048


def divided(squares: Squares, findings: list[str], seed: int) -> Squares:
    """Check the set's own splits, or deal its patients into three if it has none."""
    labelled = squares.labelled
    if "split" not in labelled.rows[0]:
        splits = _deal(owners(squares), np.array([labelled.column(f) for f in findings]).T, seed)
        rows = [{**row, "split": to} for row, to in zip(labelled.rows, splits, strict=True)]
        return squares.relabelled(rows)
    splits, files = labelled.text("split"), labelled.text("file")
    require_apart(labelled, splits)
    if leaks := [(a, b) for a, b in _copies(squares) if splits[a] != splits[b]]:
        pairs = (
            f"{files[a]} in {splits[a]!r} and {files[b]} in {splits[b]!r}" for a, b in leaks[:5]
        )
        raise RecipeError(
            f"{labelled.source}: the same photograph is in two splits: {'; '.join(pairs)}"
            + (f"; and {len(leaks) - 5} more" if leaks[5:] else "")
        )
    return squares


def require_apart(
    labelled: LabelledSet, splits: Sequence[str], digests: Sequence[str] | None = None
) -> None:
    """Refuse a patient who is in two splits or, given each image's digest, an image that is."""
    files, first = labelled.text("file"), dict[str, int]()
    for row, key in enumerate(digests or labelled.patients):
        if splits[other := first.setdefault(key, row)] != splits[row]:
            raise RecipeError(
                f"{labelled.source}: {'one image' if digests else f'patient {key}'} is in both "
                f"{splits[other]!r} ({files[other]}) and {splits[row]!r} ({files[row]})"
            )


def owners(squares: Squares) -> NDArray[np.intp]:
    """A number for each row's patient. Patients who share a photograph count as one."""
    owner = np.unique(squares.labelled.patients, return_inverse=True)[1]
    for one, other in _copies(squares):
        owner[owner == owner[other]] = owner[one]
    return owner


def _deal(owner: NDArray[np.intp], labels: NDArray[np.float64], seed: int) -> list[str]:
    """Each patient goes where their rarest finding is furthest behind its share."""
    rarest_first = np.argsort(np.nansum(labels, axis=0))
    kinds = np.column_stack([labels[:, rarest_first] == 1, np.ones(len(labels), bool)])
    held, splits = np.zeros((kinds.shape[1], len(SPLITS))), np.zeros(len(owner), int)
    for patient in np.random.default_rng(seed).permutation(np.unique(owner)):
        own = kinds[rows := owner == patient].sum(axis=0)
        counts = held[np.flatnonzero(own)[0]]
        splits[rows] = to = np.argmin((counts + 0.5) / _SHARES)
        held[:, to] += own
    return [SPLITS[to] for to in splits]


def _copies(squares: Squares) -> list[tuple[int, int]]:
    """The pairs of rows that are one photograph, even if resized or compressed anew."""
    details = np.array([_detail(squares[row], squares.view) for row in range(len(squares))])
    pairs = []
    for start in range(0, len(details), _AT_ONCE):
        rows, earlier = np.nonzero(details[start : start + _AT_ONCE] @ details.T > _SAME)
        pairs += [(int(a), int(b)) for a, b in zip(earlier, rows + start, strict=True) if a < b]
    return pairs


def _detail(square: Pixels, view: Subject) -> NDArray[np.float32]:
    """The vessels in the middle of the field, without the lighting and rim that all eyes share."""
    green = cv2.resize(square, (64, 64), interpolation=cv2.INTER_AREA)[..., 1].astype(np.float32)
    if view == "circle":  # the layers, which all B-scans share, run along the rows
        detail = np.diff(green, 2).ravel()
    else:
        detail = (green - cv2.GaussianBlur(green, (0, 0), 1.5))[16:-16, 16:-16].ravel()
    detail = np.tanh(detail / (2 * np.abs(detail).mean() + 1e-6))  # or the disc would outweigh them
    return np.asarray(detail / (np.linalg.norm(detail) + 1e-6), np.float32)
