"""Read and write tables with a header row: CSV, or the first sheet of a workbook."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from eyedge.errors import RecipeError

Row = Mapping[str, str]
_WORKBOOKS = (".xlsx", ".xls", ".ods")


def read_table(source: Path, needed: Sequence[str] = ("file",)) -> list[Row]:
    """Every row that is not empty, as text by column."""
    workbook = source.suffix.lower() in _WORKBOOKS
    try:
        header, *cells = (_sheet(source) if workbook else _lines(source)) or [[]]
    except (OSError, UnicodeError, csv.Error, CalamineError) as error:
        kind = "a workbook" if workbook else "a UTF-8 CSV file"
        raise RecipeError(f"{source}: cannot be read as {kind}: {error}") from error
    for name in needed:
        if name not in header:
            raise RecipeError(f"{source}: no {name!r} column among {header}")
    if repeated := sorted({name for name in header if name and header.count(name) > 1}):
        raise RecipeError(f"{source}: has more than one column named {repeated[0]!r}")
    blank = [""] * len(header)
    return [dict(zip(header, row + blank, strict=False)) for row in cells if any(row)]


def write_table(rows: Sequence[Mapping[str, object]], to: Path) -> None:
    """Write a CSV file with every column that any row has."""
    with to.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)


def matching(rows: Sequence[Row], wanted: Mapping[str, str], source: Path) -> list[Row]:
    """The rows that have those entries in those columns."""
    for name, entry in wanted.items():
        present = sorted({row.get(name, "") for row in rows})
        if entry not in present:
            raise RecipeError(f"{source}: no row has {name} = {entry!r}; some have {present[:8]}")
        rows = [row for row in rows if row.get(name, "") == entry]
    return list(rows)


def _lines(source: Path) -> list[list[str]]:
    with source.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def _sheet(source: Path) -> list[list[str]]:
    """A workbook stores 1 as 1.0, and so also a patient's number."""
    return [
        [str(int(c) if isinstance(c, int | float) and c == int(c) else c) for c in row]
        for row in CalamineWorkbook.from_path(source).get_sheet_by_index(0).to_python()
    ]
