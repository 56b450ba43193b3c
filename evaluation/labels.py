"""Read a labelled set: a CSV with a `file` column, labels, and optionally `split`."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eyedge.errors import RecipeError

BINARY: Mapping[str, float] = {"0": 0.0, "1": 1.0}


@dataclass(frozen=True)
class LabelledSet:
    """The rows of one split of a label file."""

    source: Path
    rows: Sequence[Mapping[str, str]]

    @classmethod
    def read(cls, source: Path, split: str | None) -> "LabelledSet":
        """Read the rows of `split`. A file that has splits must be asked for one by name."""
        try:
            with source.open(newline="", encoding="utf-8-sig") as file:
                reader = csv.DictReader(file, restval="")
                rows, header = list(reader), reader.fieldnames or ()
        except (OSError, UnicodeError, csv.Error) as error:
            raise RecipeError(f"{source}: cannot be read as a UTF-8 CSV file: {error}") from error
        if "file" not in header:
            raise RecipeError(f"{source}: no 'file' column among {list(header)}")
        splits = sorted({row["split"] for row in rows}) if "split" in header else []
        if split not in (splits or [None]):
            raise RecipeError(f"{source}: its splits are {splits}, and the recipe names {split!r}")
        if not rows:
            raise RecipeError(f"{source}: lists no images")
        return cls(source, [row for row in rows if row.get("split") == split])

    @property
    def files(self) -> list[Path]:
        """Each row's image. Relative paths start at the label file's folder."""
        return [self.source.parent / row["file"] for row in self.rows]

    def column(self, name: str, values: Mapping[str, float] = BINARY) -> NDArray[np.float64]:
        """Each row's label as a number. An empty label is unknown, and becomes NaN."""
        if name not in self.rows[0]:
            raise RecipeError(f"{self.source}: no column {name!r}")
        known = {"": np.nan, **values}
        for row in self.rows:
            if row[name].strip() not in known:
                raise RecipeError(
                    f"{self.source}: {row['file']} has {name} = {row[name]!r}; "
                    f"wanted one of {list(values)}, or empty for unknown"
                )
        return np.array([known[row[name].strip()] for row in self.rows])
