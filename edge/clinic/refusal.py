"""A request that the clinic will not carry out, in words that can be translated."""

from http import HTTPStatus

from eyedge.clinic.words import Language, catalogue, later
from eyedge.errors import EyedgeError


class RefusedError(EyedgeError):
    """`code` is for programs. `message` is a catalogue entry, and `values` fill its gaps."""

    def __init__(
        self, code: str, message: str, status: HTTPStatus = HTTPStatus.CONFLICT, **values: object
    ) -> None:
        super().__init__(message % values)
        self.code, self.status, self._message, self._values = code, status, message, values

    def said_in(self, language: Language) -> str:
        """The message for a person."""
        return catalogue(language).gettext(self._message) % self._values


def not_found() -> RefusedError:
    """For anything asked for by a number that nothing has."""
    message = later("That record does not exist. It may have been erased.")
    return RefusedError("not_found", message, HTTPStatus.NOT_FOUND)


def disk_full() -> RefusedError:
    """For a write that there is no room for."""
    message = later("The disk is full, so this was not saved. Ask an administrator to make room.")
    return RefusedError("disk_full", message, HTTPStatus.INSUFFICIENT_STORAGE)
