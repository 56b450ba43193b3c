"""Read tables as spreadsheets and people save them, and write plain ones."""

import csv
import io
import itertools
import re
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from eyedge.errors import RecipeError, naming

Row = Mapping[str, str]
MAX_TABLE_BYTES = 2**30  # a workbook's, once unpacked
_WORKBOOKS = (".xlsx", ".xls", ".ods")
_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 20
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
# Except where semicolons separate, 1,234 may be thousands. It stays, and is then no number.
_SURELY_DECIMAL = re.compile(r"(?![-+]?[1-9]\d{0,2},\d{3}$)" + _DECIMAL_COMMA.pattern)
_IDENTIFIERS = ("file", "patient", "id")


def read_table(
    source: Path,
    needed: Sequence[str] = ("file",),
    data: bytes | None = None,
    limit: int = MAX_TABLE_BYTES,
) -> list[dict[str, str]]:
    """Every row that is not empty, as trimmed text, by each column's name in lower case.

    The table is CSV, or a workbook's first sheet. `data` is its content, if that has been read.
    """
    workbook = source.suffix.lower() in _WORKBOOKS
    with naming(source):
        try:
            _check_size(source.stat().st_size if data is None else len(data), limit)
            data = source.read_bytes() if data is None else data
            lines, separator = (
                (_sheet(data, limit), "") if workbook else _lines(data.decode("utf-8-sig"), needed)
            )
        except (OSError, UnicodeError, csv.Error, CalamineError, zipfile.BadZipFile) as error:
            kind = "a workbook" if workbook else "a UTF-8 CSV file"
            raise RecipeError(f"cannot be read as {kind}: {error}") from error
        return _rows(lines, needed, separator)


def write_table(rows: Sequence[Mapping[str, object]], to: Path) -> None:
    """Write a CSV file with every column that any row has."""
    with to.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)


def matching(rows: Sequence[Row], wanted: Mapping[str, str], source: Path) -> list[Row]:
    """The rows that have those entries in those columns."""
    for name, entry in zip(map(column_name, wanted), wanted.values(), strict=True):
        present = sorted({row.get(name, "") for row in rows})
        if entry not in present:
            raise RecipeError(f"{source}: no row has {name} = {entry!r}; some have {present[:8]}")
        rows = [row for row in rows if row.get(name, "") == entry]
    return list(rows)


def column_name(text: str) -> str:
    """A column's name as it is compared."""
    return "_".join(text.lower().split())


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise RecipeError(f"holds more than the limit of {limit // 2**20} MiB")


def _lines(text: str, needed: Sequence[str]) -> tuple[list[list[str]], str]:
    """The cells, and the separator, which is the one that gives the best header."""

    def split(separator: str, most: int | None = None) -> list[list[str]]:
        file = io.StringIO(text[: most and 2**16], newline="")
        rows = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=not most)
        return list(itertools.islice(rows, most))

    separator = max(_SEPARATORS, key=lambda each: _header(split(each, _MOST_TITLE_ROWS), needed)[0])
    return split(separator), separator


def _sheet(data: bytes, limit: int) -> list[list[str]]:
    """A workbook stores 1 as 1.0, and so also a patient's number."""
    if data.startswith(b"PK"):
        _check_size(sum(e.file_size for e in zipfile.ZipFile(io.BytesIO(data)).infolist()), limit)
    sheet = CalamineWorkbook.from_filelike(io.BytesIO(data)).get_sheet_by_index(0)
    lines = [
        [str(int(c) if isinstance(c, int | float) and c % 1 == 0 else c) for c in row]
        for row in sheet.to_python(skip_empty_area=False)
    ]
    with suppress(CalamineError):  # it cannot tell for .ods
        # A patient's number may be merged down the rows of both eyes.
        for (top, column), (bottom, last) in sheet.merged_cell_ranges or ():
            for line in lines[top + 1 : bottom + 1] if column == last else ():
                line[column : column + 1] = lines[top][column : column + 1]
    return lines


def _header(lines: Sequence[list[str]], needed: Sequence[str]) -> tuple[tuple[int, int], int]:
    """How good the likeliest header is, and its line. A title has fewer names than it has."""
    ranks = []
    for line in lines[:_MOST_TITLE_ROWS]:
        names = [name for name in map(column_name, line) if name]
        found = len(set(needed).intersection(names))
        ranks.append((found, len(names) if found or not needed else 0))
    best = max(ranks, default=(0, 0))
    if not needed:  # a header may leave out the name of a column
        return best, next((n for n, rank in enumerate(ranks) if rank[1] >= min(2, best[1])), 0)
    return best, ranks.index(best) if ranks else 0


def _rows(lines: list[list[str]], needed: Sequence[str], separator: str) -> list[dict[str, str]]:
    """A workbook has no `separator`."""
    decimal = _DECIMAL_COMMA if separator == ";" else _SURELY_DECIMAL
    start = _header(lines, needed)[1]
    header = list(map(column_name, lines[start])) if lines else []
    for name in needed:
        if name not in header:
            where = "" if separator else " on its first sheet, and no other is read"
            raise RecipeError(f"no {name!r} column among {header}{where}")
    if repeated := sorted({name for name in header if name and header.count(name) > 1}):
        raise RecipeError(f"has more than one column named {repeated[0]!r}")
    rows, blank = [], [""] * len(header)
    for number, line in enumerate(lines[start + 1 :], start + 2):
        cells = list(map(str.strip, line))
        if any(cells[len(header) :]):
            raise RecipeError(f"row {number} has more entries than the header has names: {line}")
        row = dict(zip(header, cells + blank, strict=False))
        row.pop("", None)
        if "," in "".join(cells):
            numbers = [k for k, v in row.items() if k not in _IDENTIFIERS and decimal.fullmatch(v)]
            row |= {name: row[name].replace(",", ".") for name in numbers}
        if any(cells):
            rows.append(row)
    return rows
