"""B-scans with true masks, and how far other masks overlap those."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eyedge.errors import RecipeError
from eyedge.evaluation import statistics
from eyedge.evaluation.bootstrap import Bootstrap, Estimate
from eyedge.evaluation.labels import LabelledSet
from eyedge.oct.feed import Grey
from eyedge.oct.legend import Label, Legend, Mask, classes_of, numbered, read_legend
from eyedge.oct.masks import LEGEND
from eyedge.oct.pictures import read_scan, read_values


@dataclass(frozen=True)
class MaskedSet:
    """Rows that name a scan in `file`, and its truth in `mask`."""

    labelled: LabelledSet
    masks: Path
    legend: Legend

    @classmethod
    def read(cls, source: Path, legend: Path | None) -> "MaskedSet":
        """The legend is by default `classes.csv`, beside the table.

        Names that are not beside it are looked for in its `images` and `masks` folders.
        """
        labelled = LabelledSet.whole(source).require("mask")
        known = read_legend(legend or source.with_name(LEGEND))
        return cls(cls.scans_of(labelled), _folder(labelled, "mask", "masks"), known)

    @staticmethod
    def scans_of(labelled: LabelledSet) -> LabelledSet:
        """Such a table's scans. Its `subject` serves if it has no `patient`."""
        rows = [{"patient": row.get("subject", ""), **row} for row in labelled.rows]
        return LabelledSet(labelled.source, _folder(labelled, "file", "images"), rows)

    def __len__(self) -> int:
        return len(self.labelled.rows)

    def __iter__(self) -> Iterator[tuple[Grey, Mask]]:
        """Each scan and its mask, whose values are places in `classes`."""
        for file, name in zip(self.labelled.files, self.labelled.text("mask"), strict=True):
            scan, mask = read_scan(file), self.mask(name)
            if scan.shape != mask.shape:
                raise RecipeError(f"{file}: is {scan.shape} pixels, and its mask {mask.shape}")
            yield scan, mask

    @property
    def classes(self) -> tuple[Label, ...]:
        return classes_of(self.legend)

    def mask(self, name: str, folder: Path | None = None) -> Mask:
        """One of its masks, or one with the same legend in another folder."""
        path = (folder or self.masks) / name
        return numbered(read_values(path), self.legend, path)

    def split(self, name: str | None) -> "MaskedSet":
        return replace(self, labelled=self.labelled.split(name))

    def take(self, rows: Iterable[int]) -> "MaskedSet":
        return replace(self, labelled=self.labelled.take(rows))


def dice(truth: Mask, found: Mask, classes: int) -> NDArray[np.float64]:
    """Each class's Dice coefficient on one scan, or NaN if neither mask has it."""
    pairs = np.bincount(truth.ravel().astype(np.intp) * classes + found.ravel(), None, classes**2)
    table = pairs.reshape(classes, classes)
    sizes = table.sum(axis=0) + table.sum(axis=1)
    return np.asarray(2 * table.diagonal() / np.where(sizes, sizes, np.nan), np.float64)


def mean_dice(
    table: Sequence[NDArray[np.float64]], classes: Sequence[Label], patients: Sequence[str]
) -> dict[str, Estimate | None]:
    """The mean over scans of each class but the background, with an interval over patients."""
    with Bootstrap(patients) as bootstrap:
        return {
            label.name: bootstrap.estimate(statistics.share(own, ~np.isnan(own)), bootstrap.owners)
            for label, own in zip(classes, np.transpose(table), strict=True)
            if label.tissue != "background"
        }


def _folder(labelled: LabelledSet, column: str, inner: str) -> Path:
    beside = labelled.folder
    return beside if (beside / labelled.rows[0][column]).exists() else beside / inner
