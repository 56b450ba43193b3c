"""The SQLite file: its migrations, its transactions, its settings and its audit trail."""

import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from eyedge.clinic.refusal import RefusedError, disk_full, not_found
from eyedge.clinic.words import later
from eyedge.errors import EyedgeError

MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))
Row = dict[str, Any]
_BUSY_SECONDS, _READERS_SECONDS = 30, 0.5
_WRITTEN = datetime(2025, 1, 1, tzinfo=timezone.utc)


def now() -> datetime:
    """The clinic's own time, with its offset."""
    return datetime.now().astimezone().replace(microsecond=0)


class AuditEntry(BaseModel):
    id: int
    at: datetime
    actor: str
    action: str
    visit_id: int | None
    detail: dict[str, Any]


class Reading:
    """One consistent view of the record."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def rows(self, query: str, *values: object) -> list[Row]:
        return [dict(row) for row in self._connection.execute(query, values)]

    def row(self, query: str, *values: object) -> Row:
        """The first row, which must exist."""
        if (row := self._connection.execute(query, values).fetchone()) is None:
            raise not_found()
        return dict(row)

    def value(self, query: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        row = self._connection.execute(query, values).fetchone()
        return None if row is None else row[0]

    def setting(self, name: str, default: Any = None) -> Any:
        stored = self.value("SELECT value FROM settings WHERE name = ?", name)
        return default if stored is None else json.loads(stored)

    def is_clock_wrong(self) -> bool:
        """Whether it is before eyedge was written, or has gone back since the last 100 changes."""
        stamps = self.rows("SELECT at FROM audit ORDER BY id DESC LIMIT 100")
        latest = max([_WRITTEN, *(datetime.fromisoformat(row["at"]) for row in stamps)])
        return now() < latest - timedelta(hours=1)

    def trail(self, before: int | None = None, visit: int | None = None) -> list[AuditEntry]:
        """The latest 100 entries before an entry's number, of one visit or of everything."""
        about = "visit_id = ?" if visit else "? IS NULL"
        query = f"SELECT * FROM audit WHERE {about} AND id < ? ORDER BY id DESC LIMIT 100"
        rows = self.rows(query, visit, before or 2**62)
        return [AuditEntry(**row | {"detail": json.loads(row["detail"])}) for row in rows]


class Change(Reading):
    """A transaction, made by `actor`."""

    def __init__(self, connection: sqlite3.Connection, actor: str) -> None:
        super().__init__(connection)
        self.actor = actor

    def run(self, statement: str, *values: object) -> None:
        self._connection.execute(statement, values)

    def insert(self, table: str, **columns: object) -> int:
        """Add a row, and return its number."""
        statement = (
            f"INSERT INTO {table} ({', '.join(columns)}) VALUES (?{', ?' * (len(columns) - 1)})"
        )
        return self._connection.execute(statement, tuple(columns.values())).lastrowid or 0

    def update(self, table: str, number: int, **columns: object) -> None:
        assignments = ", ".join(f"{name} = ?" for name in columns)
        self.run(f"UPDATE {table} SET {assignments} WHERE id = ?", *columns.values(), number)

    def set(self, name: str, value: object) -> None:
        self.run("INSERT OR REPLACE INTO settings VALUES (?, ?)", name, json.dumps(value))

    def audit(self, action: str, visit: int | None = None, **detail: object) -> None:
        """`detail` must hold nothing that tells who a patient is, nor any free text of theirs."""
        entry = {"at": now().isoformat(), "actor": self.actor, "action": action}
        self.insert("audit", **entry, visit_id=visit, detail=json.dumps(detail))


class Database:
    """Threads may share it. A change that has returned is on the disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._idle: list[sqlite3.Connection] = []
        self._writing = threading.Lock()
        self._has_old_pages = True  # a power cut may have come just after an erasure
        path.touch(mode=0o600)
        try:
            with self._connection() as connection, connection:
                _migrate(connection, path)
        except sqlite3.Error as error:
            raise EyedgeError(f"{path}: {error}. Keep it, and restore a backup.") from error

    @contextmanager
    def read(self) -> Iterator[Reading]:
        with _naming_faults(), self._connection() as connection, connection:
            connection.execute("BEGIN")
            yield Reading(connection)

    @contextmanager
    def change(self, actor: str) -> Iterator[Change]:
        with _naming_faults(), self._writing, self._connection() as connection:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                yield Change(connection, actor)
            if self._has_old_pages:
                with suppress(sqlite3.OperationalError):  # the change itself is on the disk
                    self._empty_log(connection)

    def copy_to(self, path: Path) -> None:
        """Write a snapshot, without holding up changes."""
        with _naming_faults(), self._connection() as connection:
            connection.execute("VACUUM INTO ?", (str(path),))

    def forget_old_pages(self) -> None:
        """Empty the write-ahead log, in which deleted rows would otherwise linger.

        If a reader still needs it, each later change tries again.
        """
        with _naming_faults(), self._writing, self._connection() as connection:
            self._has_old_pages = True
            self._empty_log(connection)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _empty_log(self, connection: sqlite3.Connection) -> None:
        """A checkpoint that a reader blocks raises nothing, and only says so in its row."""
        connection.execute(f"PRAGMA busy_timeout = {1000 * _READERS_SECONDS:.0f}")
        try:
            blocked, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        finally:
            connection.execute(f"PRAGMA busy_timeout = {1000 * _BUSY_SECONDS}")
        self._has_old_pages = bool(blocked)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = sqlite3.connect(
                self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            connection.row_factory = sqlite3.Row
            for pragma in ("synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
                connection.execute(f"PRAGMA {pragma}")
        try:
            yield connection
        finally:
            self._idle.append(connection)


def damaged_database() -> RefusedError:
    """For a database that SQLite cannot read, or that fails its checks."""
    return RefusedError("damaged", later("The clinic's database is damaged. Restore a backup."))


def is_sound(path: Path) -> bool:
    """Whether a database file passes SQLite's own checks, which raise for some kinds of damage."""
    with closing(sqlite3.connect(path)) as connection, suppress(sqlite3.DatabaseError):
        intact = connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return intact and not connection.execute("PRAGMA foreign_key_check").fetchall()
    return False


@contextmanager
def _naming_faults() -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if "disk is full" in str(error):
            raise disk_full() from error
        if type(error) is sqlite3.DatabaseError:  # every other fault has a subclass
            raise damaged_database() from error
        raise


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise EyedgeError(
            f"{path}: its format, {version}, is newer than this eyedge reads: upgrade eyedge"
        )
    connection.execute("PRAGMA journal_mode = WAL")
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        steps = script.read_text(encoding="utf-8")
        connection.executescript(f"BEGIN; {steps}; PRAGMA user_version = {number}; COMMIT")
