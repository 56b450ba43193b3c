"""How a refusal reaches a program or a person."""

from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from eyedge.clinic.refusal import RefusedError, not_found
from eyedge.clinic.web.access import language_of
from eyedge.clinic.web.rendering import render
from eyedge.clinic.words import catalogue, later
from eyedge.errors import EyedgeError

_INVALID = {
    "missing": later("This is needed."),
    "string_too_short": later("This is too short."),
    "string_too_long": later("This is too long."),
}


class Problem(BaseModel):
    """`fields` says what is wrong with each invalid field of a request."""

    code: str
    message: str
    fields: dict[str, str] = {}


def respond(
    request: Request, refusal: RefusedError, fields: dict[str, str] | None = None
) -> Response:
    message = refusal.said_in(language_of(request))
    if request.scope["path"].startswith("/api/"):
        problem = Problem(code=refusal.code, message=message, fields=fields or {})
        return JSONResponse(problem.model_dump(), refusal.status)
    if refusal.code == "signed_out":
        return RedirectResponse("/sign-in", HTTPStatus.SEE_OTHER)
    return render(request, "problem.html", None, refusal.status, message=message)


def install(app: FastAPI) -> None:
    """Give every error that has a known cause the same form."""
    for kind in (EyedgeError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _handle)


def _handle(request: Request, error: Exception) -> Response:
    if isinstance(error, RefusedError):
        return respond(request, error)
    if isinstance(error, RequestValidationError):
        said, fields = catalogue(language_of(request)).gettext, {}
        for fault in error.errors():
            own = fault.get("ctx", {}).get("error") if fault["type"] == "value_error" else None
            message = _INVALID.get(fault["type"], later("This is not valid."))
            fields[str(fault["loc"][-1])] = said(str(own or message))
        message = later("Some of what was entered cannot be used.")
        return respond(
            request, RefusedError("invalid", message, HTTPStatus.UNPROCESSABLE_ENTITY), fields
        )
    if isinstance(error, HTTPException):
        status = HTTPStatus(error.status_code)
        other = RefusedError(status.name.lower(), "%(cause)s", status, cause=status.phrase)
        return respond(request, not_found() if status == HTTPStatus.NOT_FOUND else other)
    status = HTTPStatus.UNPROCESSABLE_ENTITY
    return respond(request, RefusedError("unusable", "%(cause)s", status, cause=error))
