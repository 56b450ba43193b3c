"""Faults that a user can put right. Each message names the thing at fault and the cause."""

from collections.abc import Iterator
from contextlib import contextmanager


class EyedgeError(Exception):
    """Base of every error that eyedge raises on purpose."""


class ImageError(EyedgeError):
    """An input cannot be read as a photograph."""


class PackError(EyedgeError):
    """A pack is missing, damaged, too new, or lacks what was asked of it."""


class BackendError(EyedgeError):
    """A back end failed to build, to run, or to reproduce the golden outputs."""


class BackendUnavailableError(BackendError):
    """A back end's libraries or hardware are absent from this machine."""


class SourceError(EyedgeError):
    """A camera, stream, video or watched folder cannot be opened or read."""


class RecipeError(EyedgeError):
    """A recipe, or a checkpoint or label file that it names, cannot be used."""


class ParityError(EyedgeError):
    """An exported graph disagrees with the network it was made from."""


def briefly(error: Exception) -> str:
    """A library's message as one short line."""
    return " ".join(str(error).split())[:200] or type(error).__name__


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Put the file or model at fault in front of the message of any RecipeError."""
    try:
        yield
    except RecipeError as error:
        raise RecipeError(f"{subject}: {error}") from error
