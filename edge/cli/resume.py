"""Take up a file of results where an interrupted run left it."""

import csv
import hashlib
import json
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from eyedge.cli.formats import HASH, csv_columns
from eyedge.errors import EyedgeError, ImageError
from eyedge.imaging.decode import read_file
from eyedge.pack import Pack
from eyedge.text import inert

_OPENINGS = {"jsonl": b'{"file": ', "csv": b"file,decision,"}


def content_hash(file: str) -> str | None:
    """None if it cannot be read. Size and time will not do: a copy can keep both."""
    try:
        return hashlib.sha256(read_file(Path(file))).hexdigest()
    except ImageError:
        return None


def keep_finished(out: Path, kind: str, pack: Pack, inputs: Iterable[str]) -> Iterator[str]:
    """Leave in `out` the results that still hold, and return the inputs that have none.

    An input's result holds if it has the hash of the file as it is now. The results of other
    files stay too. Errors go, and so does a line that was cut short.

    Raises:
        EyedgeError: `out` does not hold results of that format and pack. It is left as it was.
    """
    waiting, partial = Counter(inputs), out.with_name(f".{out.name}.partial")
    escaped = {inert(file): file for file in waiting if kind == "csv" and inert(file) != file}

    def holds(row: dict[str, Any]) -> bool:
        if row["pack"] != pack.label:
            raise ValueError(f"they are from the pack {row['pack']}, and not {pack.label}")
        if row["decision"] == "error":
            return False
        if (file := escaped.get(row["file"], row["file"])) not in waiting:
            return True
        if not (waiting[file] and row.get(HASH) and row[HASH] == content_hash(file)):
            return False
        waiting[file] -= 1
        return True

    try:
        with out.open("rb") as old, partial.open("wb") as new:
            shutil.copymode(out, partial)
            rows = _rows(old, kind, csv_columns(pack.manifest))
            new.writelines(line.encode() for line, row in rows if row is None or holds(row))
            new.flush()
            os.fsync(new.fileno())
        partial.replace(out)
    except (ValueError, LookupError, TypeError, RecursionError, csv.Error) as error:
        raise EyedgeError(f"{out}: cannot resume these as {kind} results: {error}") from error
    finally:
        partial.unlink(missing_ok=True)
    return waiting.elements()


def _rows(
    file: BinaryIO, kind: str, columns: list[str]
) -> Iterator[tuple[str, dict[str, Any] | None]]:
    """Each whole line, and its result. A header has none. CSV gains a column for the hash."""
    if not (opening := _OPENINGS[kind]).startswith(file.read(len(opening))):
        raise ValueError("it does not start as they do")
    file.seek(0)
    lines = (line.decode() for line in file if line.endswith(b"\n"))
    if kind == "jsonl":
        yield from ((line, dict(json.loads(line))) for line in lines)
    elif header := next(lines, ""):
        if (names := next(csv.reader([header]))) not in (columns, [*columns, HASH]):
            raise ValueError(f"its columns are not this pack's: {', '.join(columns)}")
        hashed = HASH in names
        yield (header if hashed else f"{header.rstrip()},{HASH}\n"), None
        for line in lines:
            row = dict(zip(names, next(csv.reader([line])), strict=True))
            yield (line if hashed else f"{line.rstrip()},\n"), row
