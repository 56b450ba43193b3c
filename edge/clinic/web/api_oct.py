"""OCT measurements that are attached to visits."""

import asyncio
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from eyedge.clinic.record import oct_results, workflow
from eyedge.clinic.record.visits import Visit
from eyedge.clinic.web.access import Id, Onlooker, Operator, TheClinic

router = APIRouter(tags=["oct"])
_BYTES = {"schema": {"type": "string", "format": "binary"}}


@router.post(
    "/oct",
    status_code=HTTPStatus.CREATED,
    openapi_extra={"requestBody": {"content": {"application/octet-stream": _BYTES}}},
)
async def attach_oct(
    request: Request,
    caller: Operator,
    clinic: TheClinic,
    visit_id: Annotated[int, Query(ge=1, lt=2**62)],
    name: Annotated[str, Query(min_length=1, max_length=255)],
) -> Visit:
    """The body is an OCT device's file of that `name`, or a chart that `eyedge oct --out` drew."""
    turn: asyncio.Semaphore = request.app.state.uploads
    async with turn:
        data = await request.body()
        return await run_in_threadpool(clinic.attach_oct, caller.name, name, data, visit_id)


@router.get(
    "/oct/{number}/chart.png",
    response_class=Response,
    responses={200: {"content": {"image/png": _BYTES}}},
)
def oct_chart(number: Id, _: Onlooker, clinic: TheClinic) -> Response:
    with clinic.store.read() as reading:
        return Response(oct_results.chart(reading, number), media_type="image/png")


@router.delete("/oct/{number}")
def remove_oct(number: Id, caller: Operator, clinic: TheClinic) -> Visit:
    with clinic.store.change(caller.name) as change:
        return workflow.remove_oct(change, number)
