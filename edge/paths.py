"""Ask after a file without taking a failing disk for an empty one, as `Path.exists` may."""

import errno
from pathlib import Path

_NOTHING_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def mode_of(path: Path) -> int:
    """Its kind and permissions, or 0 if nothing is there.

    Raises:
        OSError: there is no telling.
    """
    try:
        return path.stat().st_mode
    except OSError as error:
        if error.errno in _NOTHING_THERE:
            return 0
        raise
