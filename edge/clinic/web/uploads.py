"""Uploads take turns, since each is held in memory."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus
from typing import Annotated, TypeVar

from fastapi import Query, Request
from fastapi.concurrency import run_in_threadpool

from eyedge.clinic.refusal import RefusedError
from eyedge.clinic.words import later

_T = TypeVar("_T")
MOST_WAITING = 16
BYTES = {"schema": {"type": "string", "format": "binary"}}
ANY_FILE = {"requestBody": {"content": {"application/octet-stream": BYTES}}}
FileName = Annotated[str, Query(min_length=1, max_length=255)]


class Uploads:
    """Two are read at a time. Only the event loop's thread uses it."""

    def __init__(self) -> None:
        self._turn, self._waiting = asyncio.Semaphore(2), 0

    async def take(self, request: Request, handle: Callable[[bytes], _T]) -> _T:
        if self._waiting >= MOST_WAITING:
            message = later("Too many uploads are waiting. Try again in a moment.")
            raise RefusedError("busy", message, HTTPStatus.TOO_MANY_REQUESTS)
        self._waiting += 1
        try:
            async with self._turn:
                return await run_in_threadpool(handle, await request.body())
        finally:
            self._waiting -= 1


async def uploaded(request: Request, handle: Callable[[bytes], _T]) -> _T:
    """Call `handle` on the request's body, when its turn comes."""
    uploads: Uploads = request.app.state.uploads
    return await uploads.take(request, handle)
