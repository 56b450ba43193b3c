"""Which files of a watched folder have been handled, remembered across restarts."""

import hashlib
import os
import sqlite3
from pathlib import Path

from filelock import FileLock, Timeout

from eyedge.errors import SourceError

_PIECES, _PIECE_BYTES = 5, 8192


def fingerprint(path: Path) -> str:
    """A hash of a file's size and of pieces from all along it, quick enough for a full card.

    Names and times will not do: cameras reuse the one, and remounting FAT can shift the other.
    """
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        digest = hashlib.sha256(size.to_bytes(8, "big"))
        for piece in range(_PIECES):
            file.seek(max(0, size - _PIECE_BYTES) * piece // (_PIECES - 1))
            digest.update(file.read(_PIECE_BYTES))
    return digest.hexdigest()


class Ledger:
    """The name and fingerprint of each file handled. One process at a time may hold it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._lock = FileLock(f"{path}.lock", thread_local=False)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise SourceError("another eyedge is watching it") from None
        path.touch(mode=0o600)
        self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._execute("PRAGMA journal_mode = WAL")
        self._execute("PRAGMA synchronous = FULL")
        self._execute("CREATE TABLE IF NOT EXISTS handled (key BLOB PRIMARY KEY) WITHOUT ROWID")

    def has(self, name: Path, content: str) -> bool:
        """Whether a file of this name and fingerprint has been handled."""
        query = "SELECT 1 FROM handled WHERE key = ?"
        return self._execute(query, _key(name, content)).fetchone() is not None

    def record(self, name: Path, content: str) -> None:
        """Note a file as handled, durably."""
        self._execute("INSERT OR IGNORE INTO handled VALUES (?)", _key(name, content))

    def close(self) -> None:
        """Let another process watch the folder."""
        self._database.close()
        self._lock.release()

    def _execute(self, statement: str, *values: bytes) -> sqlite3.Cursor:
        try:
            return self._database.execute(statement, values)
        except sqlite3.Error as error:
            raise SourceError(f"{self._path}: {error}") from error


def _key(name: Path, content: str) -> bytes:
    """Hashed, because a file's name may be a patient's."""
    return hashlib.sha256(content.encode() + os.fsencode(name)).digest()
