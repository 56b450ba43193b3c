"""A folder or USB mount into which a camera writes its photographs. It is only ever read."""

import hashlib
import itertools
import os
import stat
import time
from collections import deque
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from eyedge.capture.contract import Condition, Source, Still
from eyedge.capture.ledger import Ledger, fingerprint
from eyedge.errors import ImageError, SourceError
from eyedge.imaging import find_images
from eyedge.imaging.decode import ImageFile
from eyedge.runtime.host import state_folder

_POLL_SECONDS = 0.2
_SCANNING_SHARE = 0.1  # of the time, however many files there are


class _Stamp(NamedTuple):
    size: int
    modified: float
    changed: float


@dataclass
class _File:
    """A file that has had this stamp `since` that time."""

    stamp: _Stamp
    since: float
    appeared: float | None
    unreadable: bool = False
    handled: bool = False


class WatchedFolder(Source):
    """Yields each photograph once, oldest first.

    Args:
        ledger: the file that remembers what has been handled. The default is per user and folder.
        settle: for how many seconds a file must be unchanged before it is read.
        patience: for how many it must also be unreadable before that is reported.
        once: end when every file that is there has been handled.
    """

    def __init__(
        self,
        folder: Path,
        ledger: Path | None = None,
        settle: float = 0.5,
        patience: float = 20,
        once: bool = False,
    ) -> None:
        self._folder, self._settle, self._patience, self._once = folder, settle, patience, once
        key = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:32]
        try:
            self._ledger = Ledger(ledger or state_folder() / f"watched-{key}.sqlite")
        except SourceError as error:
            raise SourceError(f"{folder}: {error}") from error
        self._ids = itertools.count()
        self._files: dict[Path, _File] = {}
        self._ready: deque[Path] = deque()
        self._unacknowledged: tuple[Path, str] | None = None
        self._present, self._was_mount, self._next_scan = True, False, 0.0
        self._watching = False

    def read(self, timeout: float) -> Still | Condition | None:
        if not self._ready:
            pause = self._next_scan - time.monotonic()
            time.sleep(min(max(pause, 0), timeout))
            if pause > timeout:
                return None
            if condition := self._scan():
                return condition
            if self._once and all(file.handled for file in self._files.values()):
                raise EOFError
        return self._take(self._ready.popleft()) if self._ready else None

    def acknowledge(self) -> None:
        if self._unacknowledged:
            self._ledger.record(*self._unacknowledged)
            self._unacknowledged = None

    def close(self) -> None:
        self._ledger.close()

    def _scan(self) -> Condition | None:
        started = time.monotonic()
        # An unmounted drive leaves its mount point behind, as an empty folder.
        is_mount = os.path.ismount(self._folder)
        self._was_mount |= is_mount
        files = find_images(self._folder)
        present = self._folder not in files and is_mount == self._was_mount
        before, self._files = self._files, {}
        alone = self._watching and sum(path not in before for path in files) <= 1
        self._watching = present
        for path in files if present else ():
            if stamp := _stamp(path):
                file = before.get(path)
                if file is None or file.stamp != stamp:
                    growing = file is not None and not file.handled
                    appeared = file.appeared if file and growing else started if alone else None
                    file = _File(stamp, started, appeared)
                self._files[path] = file
        due = [
            path
            for path, file in self._files.items()
            if not file.handled
            and started - file.since >= (self._patience if file.unreadable else self._settle)
        ]
        self._ready.extend(sorted(due, key=lambda path: self._files[path].stamp.modified))
        now = time.monotonic()
        self._next_scan = now + max(_POLL_SECONDS, (now - started) / _SCANNING_SHARE)
        if present == self._present:
            return None
        self._present = present
        if present:
            return Condition("ok", f"{self._folder} is back.")
        return Condition("disconnected", f"{self._folder} cannot be read. Is it plugged in?")

    def _take(self, path: Path) -> Still | None:
        file, name, key = self._files[path], path.relative_to(self._folder), None
        content: ImageFile | ImageError
        try:
            if self._ledger.has(name, key := fingerprint(path)):
                file.handled = True
                return None
            content = ImageFile(path)
            content.decode(content.reduction_for(content.width, 1))  # fails if it is cut short
        except OSError as error:
            content = ImageError(f"{path}: {error.strerror}")
        except ImageError as error:
            content = error
        if _stamp(path) != file.stamp:  # written to again, or pulled out
            return None
        if isinstance(content, ImageError) and not file.unreadable:
            file.unreadable = True
            return None
        file.handled = True
        # A file that the drive would not give up gets another chance after a restart.
        self._unacknowledged = (name, key) if key else None
        return Still(
            id=next(self._ids),
            seconds=time.monotonic(),
            captured_at=datetime.fromtimestamp(file.stamp.modified, timezone.utc),
            path=path,
            appeared=file.appeared,
            content=content,
        )


def _stamp(path: Path) -> _Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    stamp = _Stamp(status.st_size, status.st_mtime, status.st_ctime)
    return stamp if stat.S_ISREG(status.st_mode) else None
