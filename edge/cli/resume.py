"""Take up a file of results where an interrupted run left it."""

import csv
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from eyedge.errors import EyedgeError
from eyedge.text import inert

_OPENINGS = {"jsonl": b'{"file": ', "csv": b"file,decision,"}


def keep_finished(out: Path, kind: str, pack: str) -> Callable[[str], bool]:
    """Drop each error, and any line that was cut short. Returns whether a file has its result.

    Raises:
        EyedgeError: `out` does not hold results of that format and pack. It is left as it was.
    """
    done, partial = set[str](), out.with_name(f".{out.name}.partial")
    try:
        with out.open("rb") as old, partial.open("wb") as new:
            for line, row in _rows(old, kind):
                if row and row["pack"] != pack:
                    raise ValueError(f"they are from the pack {row['pack']}, and not {pack}")
                if not row or row["decision"] != "error":
                    new.write(line.encode())
                    done.update([row["file"]] if row else [])
        partial.replace(out)
    except (ValueError, LookupError, TypeError, RecursionError, csv.Error) as error:
        raise EyedgeError(f"{out}: cannot resume these as {kind} results: {error}") from error
    finally:
        partial.unlink(missing_ok=True)
    return lambda file: (inert(file) if kind == "csv" else file) in done


def _rows(file: BinaryIO, kind: str) -> Iterator[tuple[str, dict[str, Any] | None]]:
    """Each whole line, and its result. A header has none."""
    if not (opening := _OPENINGS[kind]).startswith(file.read(len(opening))):
        raise ValueError("it does not start as they do")
    file.seek(0)
    lines = (line.decode() for line in file if line.endswith(b"\n"))
    if kind == "jsonl":
        yield from ((line, dict(json.loads(line))) for line in lines)
    elif header := next(lines, ""):
        names = next(csv.reader([header]))
        yield header, None
        yield from ((n, dict(zip(names, next(csv.reader([n])), strict=True))) for n in lines)
