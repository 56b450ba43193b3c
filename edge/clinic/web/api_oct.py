"""OCT measurements that are attached to visits."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from eyedge.clinic.record import oct_results, workflow
from eyedge.clinic.record.visits import Visit
from eyedge.clinic.web.access import Id, Onlooker, Operator, TheClinic
from eyedge.clinic.web.uploads import ANY_FILE, BYTES, FileName, uploaded

router = APIRouter(tags=["oct"])


@router.post("/oct", status_code=HTTPStatus.CREATED, openapi_extra=ANY_FILE)
async def attach_oct(
    request: Request,
    caller: Operator,
    clinic: TheClinic,
    visit_id: Annotated[int, Query(ge=1, lt=2**62)],
    name: FileName,
) -> Visit:
    """The body is an OCT device's file of that `name`, or a chart that `eyedge oct --out` drew."""
    return await uploaded(
        request, lambda data: clinic.attach_oct(caller.name, name, data, visit_id)
    )


@router.get(
    "/oct/{number}/chart.png",
    response_class=Response,
    responses={200: {"content": {"image/png": BYTES}}},
)
def oct_chart(number: Id, _: Onlooker, clinic: TheClinic) -> Response:
    with clinic.store.read() as reading:
        return Response(oct_results.chart(reading, number), media_type="image/png")


@router.delete("/oct/{number}")
def remove_oct(number: Id, caller: Operator, clinic: TheClinic) -> Visit:
    with clinic.store.change(caller.name) as change:
        return workflow.remove_oct(change, number)
