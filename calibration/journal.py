"""Logits computed so far, kept on disk so that an interrupted run goes on where it stopped."""

import hashlib
import logging
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eyedge.calibration.photographs import progress
from eyedge.errors import EyedgeError

Table = NDArray[np.float32]
"""Logits, shaped (images, outputs)."""

_log = logging.getLogger(__name__)


class Journal:
    """A context whose file in `folder` outlives only a run that fails or is stopped."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "unfinished.sqlite"

    def __enter__(self) -> "Journal":
        if self._path.exists():
            _log.info("Resuming from %s", self._path)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._database = sqlite3.connect(self._path, isolation_level=None)
        self._execute("PRAGMA journal_mode = WAL")
        self._execute("PRAGMA synchronous = NORMAL")
        self._execute("CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, logits BLOB)")
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        worth_keeping = failure and self._execute("SELECT 1 FROM rows LIMIT 1")
        self._database.close()
        if not worth_keeping:
            self._path.unlink()
            if not any(self._path.parent.iterdir()):
                self._path.parent.rmdir()

    def table(
        self, title: str, key: object, items: Sequence[str], compute: Callable[[int], Table]
    ) -> Table:
        """Stack `compute(row)` for each item. `key` and the item must determine its result."""
        rows = []
        for row, item in enumerate(progress(items, title)):
            name = hashlib.sha256(repr((key, item)).encode()).digest()
            if not (found := self._execute("SELECT logits FROM rows WHERE key = ?", name)):
                found = (np.asarray(compute(row), np.float32).tobytes(),)
                self._execute("INSERT OR REPLACE INTO rows VALUES (?, ?)", name, *found)
            rows.append(np.frombuffer(found[0], np.float32))
        return np.array(rows)

    def _execute(self, statement: str, *values: bytes) -> tuple[bytes, ...]:
        try:
            return tuple(self._database.execute(statement, values).fetchone() or ())
        except sqlite3.Error as error:
            raise EyedgeError(f"{self._path}: {error}. Delete it to start afresh.") from error
