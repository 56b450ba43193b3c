"""The clinic's folder: one database, and image files named by their content."""

import hashlib
import os
import shutil
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from eyedge.clinic.record.database import Change, Database
from eyedge.clinic.refusal import RefusedError, disk_full
from eyedge.clinic.words import later
from eyedge.errors import EyedgeError
from eyedge.paths import mode_of

DATABASE, IMAGES = "clinic.sqlite", "images"
LOW_BYTES = 2 * 2**30
"""With less room than this, every page warns."""

RESERVED_BYTES = 200 * 2**20
"""With less than this, visits and images are refused, so that open work can still be finished."""


class Store:
    """One process at a time may hold it. `files_lock` keeps image files from being deleted."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder = folder.absolute()
        present = {path.name for path in folder.glob("*")} - {"lock", "lost+found"}
        if present and DATABASE not in present:
            raise EyedgeError(f"{folder}: holds {min(present)} but no {DATABASE}")
        if IMAGES in present and not (folder / DATABASE).stat().st_size:  # SQLite would start anew
            raise EyedgeError(
                f"{folder / DATABASE}: is empty. Keep its folder, and restore a backup."
            )
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        self._lock = FileLock(folder / "lock", mode=0o600, thread_local=False)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise EyedgeError(f"{folder}: another eyedge clinic is using it") from None
        self.files_lock, self._adding = threading.RLock(), threading.Lock()
        with ExitStack() as undo:
            undo.callback(self._lock.release)
            self.database = self._open_database()
            undo.callback(self.database.close)
            self.read, self.change = self.database.read, self.database.change
            self.scratch = folder / "scratch"
            shutil.rmtree(self.scratch, ignore_errors=True)
            for inner in (self.scratch, folder / IMAGES):
                inner.mkdir(mode=0o700, exist_ok=True)
            sync_folder(folder)
            self.sweep()
            undo.pop_all()

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.folder).free

    def require_room(self, size: int = 0) -> None:
        if self.free_bytes() < RESERVED_BYTES + size:
            raise disk_full()

    def image(self, digest: str) -> bytes:
        """A stored file, checked against its hash."""
        path = image_path(self.folder, digest)
        data = path.read_bytes() if path.exists() else b""
        if hashlib.sha256(data).hexdigest() != digest:
            message = later("The stored image %(name)s is damaged or missing. Restore a backup.")
            raise RefusedError("damaged", message, HTTPStatus.INTERNAL_SERVER_ERROR, name=digest)
        return data

    @contextmanager
    def change_with(
        self, actor: str, files: Mapping[str, bytes]
    ) -> Iterator[tuple[Change, dict[str, str]]]:
        """Put files on the disk, then start the change that refers to them by their hashes."""
        self.require_room(sum(map(len, files.values())))
        digests = {role: hashlib.sha256(data).hexdigest() for role, data in files.items()}
        try:
            with self._adding:
                with self.change(actor) as change:
                    for digest in digests.values():
                        change.run("INSERT OR IGNORE INTO loose_files VALUES (?)", digest)
                for role, digest in digests.items():
                    with replacing(image_path(self.folder, digest)) as file:
                        file.write(files[role])
                with self.change(actor) as change:
                    yield change, digests
        finally:
            if self.files_lock.acquire(blocking=False):  # a backup must not hold up a visit
                with ExitStack() as stack, suppress(RefusedError, OSError):  # a later sweep will do
                    stack.callback(self.files_lock.release)
                    self.sweep()

    def sweep(self) -> None:
        """Delete the files that an erasure has let go of, or that a failed change left."""
        with self.files_lock, self._adding, self.change("eyedge") as change:
            query = "SELECT * FROM loose_files l WHERE NOT EXISTS"
            for row in change.rows(f"{query} (SELECT 1 FROM files WHERE sha256 = l.sha256)"):
                path = image_path(self.folder, row["sha256"])
                if mode_of(path.parent):
                    path.unlink(missing_ok=True)
                    path.with_suffix(".partial").unlink(missing_ok=True)
                    sync_folder(path.parent)
            change.run("DELETE FROM loose_files WHERE true")

    def close(self) -> None:
        self.database.close()
        self._lock.release()

    def _open_database(self) -> Database:
        """With no room for its index, SQLite reports an I/O error, which reads as damage."""
        try:
            return Database(self.folder / DATABASE)
        except EyedgeError as error:
            cause = error.__cause__
            if isinstance(cause, sqlite3.OperationalError) and self.free_bytes() < RESERVED_BYTES:
                advice = f"Make room, leaving this folder as it is, and start again ({cause})"
                raise EyedgeError(f"{self.folder}: its disk is full. {advice}") from error
            raise


def image_path(folder: Path, digest: str) -> Path:
    """Where a clinic's folder keeps the file with this SHA-256."""
    return folder / IMAGES / digest[:2] / digest


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a private file that appears whole or not at all, and then survives a power cut."""
    if not path.parent.exists():
        path.parent.mkdir(mode=0o700, parents=True)
        sync_folder(path.parent.parent)
    partial = path.with_suffix(".partial")
    try:
        partial.touch(mode=0o600)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Make the names in a folder durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
