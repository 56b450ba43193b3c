"""Read a labelled set: a table with a `file` column and labels, or one folder for each class."""

import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from eyedge.errors import RecipeError, naming
from eyedge.evaluation.framing import SHOWS
from eyedge.imaging import find_images
from eyedge.tables import Row, column_name, read_table

BINARY: Mapping[str, float] = {"0": 0.0, "1": 1.0}
_SPELLINGS = dict.fromkeys(["1.0", "1.00", "yes", "y", "true", "positive"], "1") | dict.fromkeys(
    ["0.0", "0.00", "no", "n", "false", "negative"], "0"
)
_UNKNOWN = ("", "na", "n/a", "#n/a", "nan", "null", "?", "-")
SPLITS = ("train", "val", "test")
HEALTHY_FOLDERS = frozenset({"healthy", "normal", "negative", "control"})


@dataclass(frozen=True)
class LabelledSet:
    """Rows that each name an image, and may give its labels, `split`, `patient` and `eye`."""

    source: Path
    folder: Path
    rows: Sequence[Row]

    @classmethod
    def whole(cls, source: Path) -> "LabelledSet":
        """Read every row, of whatever split."""
        folder = source if source.is_dir() else source.parent
        if not (rows := _folder_rows(source) if source.is_dir() else _table_rows(source)):
            raise RecipeError(f"{source}: has no images")
        return cls(source, folder, rows)

    @classmethod
    def read(cls, source: Path, split: str | None) -> "LabelledSet":
        """Read the rows of `split`. A file that has splits must be asked for one by name."""
        whole = cls.whole(source)
        return whole if split is None and source.is_dir() else whole.split(split)

    def split(self, name: str | None) -> "LabelledSet":
        """The rows of one split. None names the only one of a set that has no `split` column."""
        name = name and name.lower()
        splits = sorted(set(self.text("split"))) if "split" in self.rows[0] else []
        if name not in splits and (splits or name is not None):
            asked = "none was named" if name is None else f"{name!r} was named"
            raise RecipeError(f"{self.source}: its splits are {splits}, and {asked}")
        return self.take(row for row, of in enumerate(self.text("split")) if name in (of, None))

    def take(self, rows: Iterable[int]) -> "LabelledSet":
        """The set of those rows."""
        return LabelledSet(self.source, self.folder, [self.rows[row] for row in rows])

    def showing(self, subject: str) -> "LabelledSet":
        """This set, with that for what each file shows if its row does not say."""
        if subject == "fundus":
            return self
        rows = [{**row, SHOWS: row.get(SHOWS, "").strip() or subject} for row in self.rows]
        return LabelledSet(self.source, self.folder, rows)

    def known(self, finding: str) -> "LabelledSet":
        """The rows that have a label for that finding."""
        return self.take(np.flatnonzero(~np.isnan(self.column(finding))).tolist())

    @property
    def files(self) -> list[Path]:
        """Each row's image. Relative paths start at the label file's folder."""
        return [self.folder / row["file"] for row in self.rows]

    @property
    def patients(self) -> list[str]:
        """Each row's patient. An image with none named counts as a patient of its own."""
        return [
            patient or str(self.folder / row["file"])
            for patient, row in zip(self.text("patient"), self.rows, strict=True)
        ]

    def require(self, name: str) -> "LabelledSet":
        """This set, if it has that column."""
        if self.rows and column_name(name) not in self.rows[0]:
            raise RecipeError(f"{self.source}: no column {name!r} among {list(self.rows[0])}")
        return self

    def text(self, name: str) -> list[str]:
        """Each row's entry in a column, which is empty if there is no such column."""
        name = column_name(name)
        return [row.get(name, "").strip() for row in self.rows]

    def labels(self, names: Iterable[str]) -> dict[str, NDArray[np.float64]]:
        """The columns of those names in which any image is labelled."""
        return {name: self.column(name) for name in names if any(self.text(name))}

    @property
    def findings(self) -> list[str]:
        """The columns that hold labels, which is to say mostly 0 and 1."""

        def is_binary(name: str) -> bool:
            counts = [(_label(entry), n) for entry, n in Counter(self.text(name)).items()]
            return sum(n if label in BINARY else -n for label, n in counts if label) > 0

        return [n for n in self.rows[0] if n not in ("file", "patient", "eye") and is_binary(n)]

    def column(self, name: str, values: Mapping[str, float] = BINARY) -> NDArray[np.float64]:
        """Each row's label as a number. An empty label is unknown, and becomes NaN."""
        entries, known = self.require(name).text(name), {"": np.nan, **values}
        known |= {key.lower(): value for key, value in values.items() if key.lower() not in known}
        for entry in dict.fromkeys(entries):
            spelt = next((s for s in (entry, entry.lower(), _label(entry)) if s in known), None)
            if spelt is None:
                raise RecipeError(
                    f"{self.source}: {self.rows[entries.index(entry)]['file']} has {name} = "
                    f"{entry!r}; wanted one of {list(values)}, or empty for unknown"
                )
            known[entry] = known[spelt]
        return np.array([known[entry] for entry in entries])


def any_disease(labels: Mapping[str, NDArray[np.float64]]) -> NDArray[np.float64]:
    """1 for a row known to have a finding, 0 for one known to have none, and otherwise NaN."""
    columns = np.array(list(labels.values()))
    return np.where((columns == 1).any(axis=0), 1, columns.max(axis=0))


def _label(entry: str) -> str:
    """A yes as 1, a no as 0, and an unknown as nothing."""
    entry = entry.lower()
    return "" if entry in _UNKNOWN else _SPELLINGS.get(entry, entry)


def _table_rows(source: Path) -> list[Row]:
    rows = read_table(source)
    for row in rows:
        for name, entry in row.items():
            if name in ("file", "mask"):  # a disk tells apart names that look alike
                row[name] = entry.replace("\\", "/")
            elif not entry.isascii() or "  " in entry:
                row[name] = " ".join(normalize("NFC", entry).split())
        if not row["file"]:
            raise RecipeError(f"{source}: a row names no file: {row}")
        for name in row.keys() & {"split", SHOWS}:
            row[name] = row[name].lower()
    # Told apart wrongly, one patient could be in two splits, or an image in none.
    with naming(source):
        zeros = "case, width or leading zeros, which a spreadsheet drops"
        _require_one_spelling(rows, "patient", lambda entry: entry.lstrip("0"), zeros)
        stops = "width or punctuation"
        _require_one_spelling(rows, "split", lambda entry: entry.strip(string.punctuation), stops)
    return list(rows)


def _require_one_spelling(
    rows: Sequence[Row], name: str, bare: Callable[[str], str], difference: str
) -> None:
    spellings: dict[str, str] = {}
    for entry in filter(None, dict.fromkeys(row.get(name, "") for row in rows)):
        other = spellings.setdefault(bare(normalize("NFKC", entry).lower()), entry)
        if other != entry:
            raise RecipeError(
                f"the {name}s {other!r} and {entry!r} differ only in {difference}. "
                f"Write one {name} one way, and two apart."
            )


def _folder_rows(folder: Path) -> list[Row]:
    """If the images lie in a folder of healthy eyes and others beside it, each other is a finding.

    Those may in turn lie in `train`, `val` and `test`.
    """
    files = [file.relative_to(folder) for file in find_images(folder)]
    rows = [{"file": str(file)} for file in files]
    depth = int(all(len(file.parts) > 1 and file.parts[0] in SPLITS for file in files))
    for row, file in zip(rows, files, strict=True) if depth else ():
        row["split"] = file.parts[0]
    classes = [file.parent.parts[depth : depth + 1] for file in files]
    names = [re.sub(r"[\s-]+", "_", parts[0].lower()) if parts else None for parts in classes]
    if HEALTHY_FOLDERS.intersection(names):
        findings = sorted({name for name in names if name} - HEALTHY_FOLDERS)
        for row, name in zip(rows, names, strict=True):
            row |= {finding: str(int(finding == name)) if name else "" for finding in findings}
    return list(rows)
