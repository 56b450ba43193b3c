"""Checks that every request passes, and headers that every response gets."""

import errno
import sqlite3
from collections.abc import Collection
from http import HTTPStatus

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from eyedge.clinic.logs import log_fault
from eyedge.clinic.refusal import RefusedError, disk_full
from eyedge.clinic.web.access import SAFE_METHODS
from eyedge.clinic.web.problems import respond
from eyedge.clinic.words import later

_UPLOAD_PATHS = ("/api/captures", "/api/oct", "/api/patients/list")
MOST_UPLOADED, _MOST_JSON = 64 * 2**20, 64 * 2**10
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob:; object-src 'none'; base-uri 'none'; "
        "form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """`hosts` are the names by which the clinic may be reached, which defeats DNS rebinding."""

    def __init__(self, app: ASGIApp, hosts: Collection[str]) -> None:
        self._app, self._hosts = app, hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, started, received = Request(scope), False, 0
        limit = MOST_UPLOADED if scope["path"] in _UPLOAD_PATHS else _MOST_JSON

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > limit:
                raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
            return message

        async def protected(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started, headers = True, MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            self._check(request, limit)
            return await self._app(scope, counted, protected)
        except RefusedError as error:
            refusal = error
        except Exception as error:  # noqa: BLE001 - the server would log its message
            log_fault("A request", error)
            refusal = _explained(error)
        if not started:
            await respond(request, refusal)(scope, receive, protected)
        return None

    def _check(self, request: Request, limit: int) -> None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        name = host.rpartition(":")[0] if host.rpartition(":")[2].isdigit() else host
        if name.strip("[]").lower() not in self._hosts:
            message = later("The clinic is not served under this address.")
            raise RefusedError("host", message, HTTPStatus.BAD_REQUEST)
        own = f"{request.scope['scheme']}://{host}"
        if request.method not in SAFE_METHODS and origin not in (None, own):
            message = later("This request came from another site.")
            raise RefusedError("csrf", message, HTTPStatus.FORBIDDEN)
        if int(request.headers.get("content-length", 0)) > limit:
            message = later("This is larger than the limit of %(kilobytes)d KiB.")
            status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE
            raise RefusedError("too_large", message, status, kilobytes=limit // 1024)


def _explained(error: Exception) -> RefusedError:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return disk_full()
    message = later("Something went wrong (%(cause)s). Reload the page to see what was saved.")
    # Other messages may hold a patient's details. These are such as "disk I/O error".
    said = str(error) if isinstance(error, sqlite3.OperationalError) else None
    cause = said or getattr(error, "strerror", None) or type(error).__name__
    return RefusedError("fault", message, HTTPStatus.INTERNAL_SERVER_ERROR, cause=cause)
