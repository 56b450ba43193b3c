"""Keep what is slow to build, safely across power cuts and between processes."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock

from eyedge.runtime.host import cache_folder

_log = logging.getLogger(__name__)
_SEAL_BYTES = hashlib.sha256().digest_size


def entry(kind: str, *key: object) -> Path:
    """The file that holds the `kind` of thing which `key` determines."""
    return cache_folder() / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.{kind}"


def read(path: Path) -> bytes | None:
    """Return an entry's content, or None if it is absent or damaged."""
    try:
        with path.open("rb", buffering=0) as file:
            seal, content = file.read(_SEAL_BYTES), file.readall()
    except OSError:
        return None
    return content if hashlib.sha256(content).digest() == seal else None


def write(path: Path, content: bytes) -> None:
    """Replace an entry in one step. The caller holds the build lock."""
    partial = path.with_suffix(".partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(hashlib.sha256(content).digest() + content)
        partial.replace(path)
    except OSError as error:  # a full or read-only disk costs only time
        _log.warning("%s: %s, so each start builds it again", path, error.strerror)
        with suppress(OSError):
            partial.unlink()


def read_or_build(path: Path, build: Callable[[], bytes], lock: str = "build") -> bytes:
    """Return an entry, building it if need be.

    A Jetson has memory for one build at a time, so those that name the same `lock` take turns.
    """
    if (content := read(path)) is not None:
        return content
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.parent / f"{lock}.lock"))
        if (content := read(path)) is None:
            content = build()
            write(path, content)
        return content
