"""The folder that a training run writes. Until the run ends, `unfinished` in it holds its work."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from eyedge.errors import EyedgeError


@contextmanager
def run_folder(out: Path) -> Iterator[Path]:
    """Yield the folder for work in progress, which outlives only a run that fails or is stopped."""
    work = out / "unfinished"
    if out.exists() and not work.is_dir() and (out.is_file() or any(out.iterdir())):
        raise EyedgeError(f"{out}: already exists. Remove it, or choose another --out.")
    work.mkdir(parents=True, exist_ok=True)
    with alone_in(work):
        yield work
    shutil.rmtree(work)


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Refuse to start where another run is at work."""
    try:
        lock = filelock.FileLock(folder / "lock").acquire(timeout=0)
    except filelock.Timeout:
        raise EyedgeError(f"{folder}: another run is using it") from None
    with lock:
        yield
