"""The camera, uploads, and the inbox."""

from http import HTTPStatus
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from eyedge.clinic.record import captures, workflow
from eyedge.clinic.record.captures import Capture
from eyedge.clinic.record.fields import Eye
from eyedge.clinic.record.workflow import Place
from eyedge.clinic.refusal import RefusedError, not_found
from eyedge.clinic.station import State
from eyedge.clinic.web.access import Id, Onlooker, Operator, TheClinic, language_of
from eyedge.clinic.web.uploads import BYTES, FileName, uploaded
from eyedge.clinic.words import catalogue, later
from eyedge.imaging.decode import ImageFile
from eyedge.imaging.encode import encode_jpeg, shrink

router = APIRouter(tags=["captures"])
FAULTS = {
    "disconnected": later("The camera is not connected. Check its cable."),
    "frozen": later("The camera is frozen. It is being reconnected."),
    "black": later("The camera shows only black. Check its light and its lens cap."),
    "failing": later("Photographs cannot be saved. Ask an administrator."),
}
_PICTURE = {"content": {"image/*": BYTES}}
_LIVE_SIDE = 640


class CameraStatus(BaseModel):
    """`aim` is where captures go. `revision` is the open visit's, and changes with each capture."""

    inputs: dict[str, State]
    aim: Place | None
    revision: int | None
    inbox: int
    live: bool
    good: bool
    progress: float
    advice: str


@router.get("/camera")
def camera_status(request: Request, _: Onlooker, clinic: TheClinic) -> CameraStatus:
    """For polling. It does not put off the idle lock."""
    station = clinic.station
    seen, aim, states = station.seen, station.aim, dict(station.states)
    with clinic.store.read() as reading:
        revision = reading.value("SELECT revision FROM visits WHERE state = 'open'")
        waiting = reading.value("SELECT count(*) FROM captures WHERE visit_id IS NULL")
    fault = next((FAULTS[state] for state in states.values() if state != "ok"), "")
    advice = seen.advice if seen and "failing" not in states.values() else fault
    return CameraStatus(
        inputs=states,
        aim=aim.place if aim else None,
        revision=revision,
        inbox=waiting,
        live=seen is not None,
        good=bool(seen and seen.state in ("holding", "captured")),
        progress=seen.progress if seen else 0,
        advice=advice and catalogue(language_of(request)).gettext(advice),
    )


@router.get("/camera/frame.jpg", response_class=Response, responses={200: _PICTURE})
def live_frame(_: Onlooker, clinic: TheClinic) -> Response:
    """The newest frame, or status 204 while there is none."""
    if (seen := clinic.station.seen) is None:
        return Response(status_code=HTTPStatus.NO_CONTENT)
    return Response(encode_jpeg(shrink(seen.frame.pixels, _LIVE_SIDE)), media_type="image/jpeg")


@router.put("/camera/aim")
def choose_eye(place: Place, caller: Operator, clinic: TheClinic) -> None:
    """Give what is taken from now on to this eye of the open visit."""
    clinic.require_open(place.visit_id)
    clinic.station.choose(place, caller.name)


@router.post("/camera/trigger")
def trigger(_: Operator, clinic: TheClinic) -> None:
    """Capture now, without waiting for a good view."""
    if clinic.station.aim is None or clinic.station.seen is None:
        raise RefusedError("no_view", later("There is no live view of a chosen eye to capture."))
    clinic.station.trigger()


@router.post("/captures", status_code=HTTPStatus.CREATED, openapi_extra={"requestBody": _PICTURE})
async def upload(
    request: Request,
    caller: Operator,
    clinic: TheClinic,
    visit_id: Annotated[int | None, Query(ge=1, lt=2**62)] = None,
    eye: Eye | None = None,
    name: FileName = "photograph",
) -> Capture:
    """The body is the file. It goes to that eye of the open visit, or with neither to the inbox."""
    if (visit_id is None) != (eye is None):
        message = later("Give both the visit and the eye, or neither.")
        raise RefusedError("invalid", message, HTTPStatus.UNPROCESSABLE_ENTITY)
    place = Place(visit_id=visit_id, eye=eye) if visit_id and eye else None
    number = await uploaded(request, lambda data: clinic.upload(caller.name, name, data, place))
    return await run_in_threadpool(get_capture, number, caller, clinic)


@router.get("/inbox")
def inbox(
    _: Operator, clinic: TheClinic, skip: Annotated[int, Query(ge=0, lt=2**31)] = 0
) -> list[Capture]:
    """48 of the captures that belong to no visit, newest first."""
    with clinic.store.read() as reading:
        return captures.inbox(reading, skip)


@router.get("/captures/{number}")
def get_capture(number: Id, _: Operator, clinic: TheClinic) -> Capture:
    with clinic.store.read() as reading:
        return captures.get(reading, number)


@router.get("/captures/{number}/files/{role}", response_class=Response, responses={200: _PICTURE})
def capture_file(number: Id, role: str, caller: Onlooker, clinic: TheClinic) -> Response:
    if (digest := get_capture(number, caller, clinic).files.get(role)) is None:
        raise not_found()
    file = ImageFile(Path(role), clinic.store.image(digest))
    kind = "application" if file.format == "DICOM" else "image"
    return Response(file.data, media_type=f"{kind}/{file.format.lower()}")


@router.put("/captures/{number}/place")
def assign(number: Id, place: Place, caller: Operator, clinic: TheClinic) -> Capture:
    """Give a capture to an eye of a visit, from the inbox or as a correction."""
    clinic.assign(caller.name, number, place)
    return get_capture(number, caller, clinic)


@router.delete("/captures/{number}/place")
def send_to_inbox(number: Id, caller: Operator, clinic: TheClinic) -> Capture:
    with clinic.store.change(caller.name) as change:
        workflow.place(change, number, None)
        return captures.get(change, number)


@router.delete("/captures/{number}")
def discard(number: Id, caller: Operator, clinic: TheClinic) -> None:
    """Delete a capture that is in the inbox."""
    with clinic.store.change(caller.name) as change:
        workflow.discard(change, number)
    clinic.store.sweep()
