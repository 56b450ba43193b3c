"""A disk that takes no more."""

import resource
from contextlib import contextmanager


@contextmanager
def no_room():
    """The kernel refuses every write that this process makes to a file."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
