"""Visits, from consent to sign-off, and their documents."""

import io
import zipfile
from datetime import date
from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from eyedge.clinic.exchange import dicom, fhir
from eyedge.clinic.exchange.report import report_pdf
from eyedge.clinic.exchange.table import visits_csv
from eyedge.clinic.record import patients, visits, workflow
from eyedge.clinic.record.database import AuditEntry
from eyedge.clinic.record.fields import Given, Name
from eyedge.clinic.record.visits import Summary, Visit
from eyedge.clinic.record.workflow import NewVisit, Place, SignOff
from eyedge.clinic.refusal import RefusedError
from eyedge.clinic.service import Clinic
from eyedge.clinic.web.access import Caller, Id, Operator, Reviewer, TheClinic
from eyedge.clinic.words import Language, later

router = APIRouter(tags=["visits"])


class RightPatient(Given):
    identifier: Name


@router.get("/visits")
def day_list(_: Operator, clinic: TheClinic, day: date | None = None) -> list[Summary]:
    """The visits of a day, by default today, newest first."""
    with clinic.store.read() as reading:
        return visits.on_day(reading, day or date.today())


@router.post("/visits", status_code=HTTPStatus.CREATED)
def open_visit(new: NewVisit, caller: Operator, clinic: TheClinic) -> Visit:
    """Record consent, and start capturing the right eye."""
    clinic.store.require_room()
    with clinic.store.change(caller.name) as change:
        visit = workflow.begin(change, new)
    clinic.station.choose(Place(visit_id=visit.id, eye="right"), caller.name)
    return visit


@router.get("/visits.csv", response_class=StreamingResponse)
def visits_table(
    caller: Reviewer, clinic: TheClinic, first: date = date.min, last: date = date.max
) -> Response:
    """The finished visits between two days."""
    with clinic.store.change(caller.name) as change:
        change.audit("table.exported", first=str(first), last=str(last))
    rows = visits_csv(clinic.store, first, last)
    return StreamingResponse(rows, headers=_saved_as("visits.csv"), media_type="text/csv")


@router.get("/reviews")
def review_queue(_: Reviewer, clinic: TheClinic) -> list[Summary]:
    """Up to 100 visits that await sign-off: referrals first, then the oldest."""
    with clinic.store.read() as reading:
        return visits.to_review(reading)


@router.get("/visits/{number}")
def get_visit(number: Id, _: Operator, clinic: TheClinic) -> Visit:
    with clinic.store.read() as reading:
        return visits.get(reading, number)


@router.post("/visits/{number}/finish")
def finish(number: Id, caller: Operator, clinic: TheClinic) -> Visit:
    with clinic.store.change(caller.name) as change:
        visit = workflow.finish(change, number)
    clinic.station.leave(number)
    return visit


@router.post("/visits/{number}/cancel")
def cancel(number: Id, caller: Operator, clinic: TheClinic) -> Visit:
    """Its photographs go to the inbox."""
    with clinic.store.change(caller.name) as change:
        visit = workflow.cancel(change, number)
    clinic.station.leave(number)
    return visit


@router.post("/visits/{number}/swap-eyes")
def swap_eyes(number: Id, caller: Operator, clinic: TheClinic) -> Visit:
    with clinic.store.change(caller.name) as change:
        visit = workflow.swap_eyes(change, number)
    clinic.station.leave(number)
    return visit


@router.put("/visits/{number}/patient")
def correct_patient(number: Id, right: RightPatient, caller: Operator, clinic: TheClinic) -> Visit:
    with clinic.store.change(caller.name) as change:
        if (patient := patients.with_identifier(change, right.identifier)) is None:
            raise RefusedError("no_patient", later("No patient has that ID. Register them first."))
        return workflow.move(change, number, patient.id)


@router.post("/visits/{number}/review")
def sign_off(number: Id, given: SignOff, caller: Reviewer, clinic: TheClinic) -> Visit:
    """Confirm or override the result."""
    with clinic.store.change(caller.name) as change:
        return workflow.sign_off(change, number, given)


@router.get("/visits/{number}/trail")
def visit_trail(number: Id, _: Operator, clinic: TheClinic) -> list[AuditEntry]:
    with clinic.store.read() as reading:
        return reading.trail(visit=number)


@router.get("/visits/{number}/report.pdf", response_class=Response)
def report(
    number: Id, caller: Operator, clinic: TheClinic, language: Language | None = None
) -> Response:
    """One page, by default in the patient's language."""
    document = report_pdf(clinic.store, _taken(clinic, caller, number, "pdf"), language)
    # The pages' policy forbids plug-ins, and a browser's PDF viewer is one.
    headers = {"Content-Security-Policy": "frame-ancestors 'none'"}
    return Response(document, headers=headers, media_type="application/pdf")


@router.get("/visits/{number}/fhir.json")
def fhir_bundle(
    number: Id, caller: Operator, clinic: TheClinic, response: Response
) -> dict[str, Any]:
    response.headers.update(_saved_as(f"visit-{number}.fhir.json"))
    return fhir.bundle(clinic.store, _taken(clinic, caller, number, "fhir"))


@router.get("/visits/{number}/dicom.zip", response_class=Response)
def dicom_study(number: Id, caller: Operator, clinic: TheClinic) -> Response:
    objects = dicom.objects(clinic.store, _taken(clinic, caller, number, "dicom"))
    with zipfile.ZipFile(
        zipped := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as archive:
        for instance, make in objects.items():
            archive.writestr(f"{instance}.dcm", dicom.encoded(make()))
    return Response(zipped.getvalue(), 200, _saved_as(f"visit-{number}.zip"), "application/zip")


def _taken(clinic: Clinic, caller: Caller, number: int, form: str) -> Visit:
    with clinic.store.change(caller.name) as change:
        if (visit := visits.get(change, number)).state != "finished":
            raise RefusedError("not_finished", later("Finish the visit first."))
        change.audit("report.read", number, form=form)
    return visit


def _saved_as(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}
