"""Keep glibc from holding on to memory that has been freed."""

import ctypes
import platform

_M_ARENA_MAX = -8
_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def share_arenas() -> None:
    """Call before any thread starts. Each would otherwise keep the largest image it has handled."""
    if _LIBC:
        _LIBC.mallopt(_M_ARENA_MAX, 1)


def give_back() -> None:
    """Return freed memory to the system."""
    if _LIBC:
        _LIBC.malloc_trim(0)
