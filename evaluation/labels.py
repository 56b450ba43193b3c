"""Read a labelled set: a CSV with a `file` column, labels, and optionally `split` and `patient`."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eyedge.errors import RecipeError
from eyedge.imaging import find_images

BINARY: Mapping[str, float] = {"0": 0.0, "1": 1.0}


@dataclass(frozen=True)
class LabelledSet:
    """The rows of one split of a label file, or the photographs in a folder, with no labels."""

    source: Path
    folder: Path
    rows: Sequence[Mapping[str, str]]

    @classmethod
    def read(cls, source: Path, split: str | None) -> "LabelledSet":
        """Read the rows of `split`. A file that has splits must be asked for one by name."""
        if source.is_dir():
            folder = source
            rows = [{"file": str(file.relative_to(folder))} for file in find_images(folder)]
        else:
            folder, rows = source.parent, _read_rows(source)
        if not rows:
            raise RecipeError(f"{source}: has no images")
        splits = sorted({row["split"] for row in rows}) if "split" in rows[0] else []
        if split not in splits and (splits or split is not None):
            asked = "none was named" if split is None else f"{split!r} was named"
            raise RecipeError(f"{source}: its splits are {splits}, and {asked}")
        return cls(source, folder, [row for row in rows if row.get("split") == split])

    def take(self, rows: Iterable[int]) -> "LabelledSet":
        """The set of those rows."""
        return LabelledSet(self.source, self.folder, [self.rows[row] for row in rows])

    @property
    def files(self) -> list[Path]:
        """Each row's image. Relative paths start at the label file's folder."""
        return [self.folder / row["file"] for row in self.rows]

    @property
    def patients(self) -> list[str]:
        """Each row's patient. An image with none named counts as a patient of its own."""
        named = self.text("patient")
        return [patient or str(file) for patient, file in zip(named, self.files, strict=True)]

    def text(self, name: str) -> list[str]:
        """Each row's entry in a column, which is empty if there is no such column."""
        return [row.get(name, "").strip() for row in self.rows]

    def labels(self, names: Iterable[str]) -> dict[str, NDArray[np.float64]]:
        """The columns of those names in which any image is labelled."""
        return {name: self.column(name) for name in names if any(self.text(name))}

    def column(self, name: str, values: Mapping[str, float] = BINARY) -> NDArray[np.float64]:
        """Each row's label as a number. An empty label is unknown, and becomes NaN."""
        if self.rows and name not in self.rows[0]:
            raise RecipeError(f"{self.source}: no column {name!r}")
        known = {"": np.nan, **values}
        for row in self.rows:
            if row[name].strip() not in known:
                raise RecipeError(
                    f"{self.source}: {row['file']} has {name} = {row[name]!r}; "
                    f"wanted one of {list(values)}, or empty for unknown"
                )
        return np.array([known[entry] for entry in self.text(name)])


def _read_rows(source: Path) -> list[dict[str, str]]:
    try:
        with source.open(newline="", encoding="utf-8-sig") as file:
            reader = csv.DictReader(file, restval="")
            rows, header = list(reader), reader.fieldnames or ()
    except (OSError, UnicodeError, csv.Error) as error:
        raise RecipeError(f"{source}: cannot be read as a UTF-8 CSV file: {error}") from error
    if "file" not in header:
        raise RecipeError(f"{source}: no 'file' column among {list(header)}")
    return rows
