"""Patients."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Query, Request

from eyedge.clinic.record import patients, visits, workflow
from eyedge.clinic.record.fields import Given
from eyedge.clinic.record.patients import Details, Patient
from eyedge.clinic.record.visits import Visit
from eyedge.clinic.refusal import RefusedError
from eyedge.clinic.upkeep.patient_list import Imported, register_all
from eyedge.clinic.web.access import Admin, Id, Operator, TheClinic
from eyedge.clinic.web.uploads import ANY_FILE, FileName, uploaded
from eyedge.clinic.words import later

router = APIRouter(prefix="/patients", tags=["patients"])
Words = Annotated[str, Query(max_length=200)]


class Registration(Details):
    """`not_a_duplicate` says that the operator has seen the likely duplicates, and it is none."""

    not_a_duplicate: bool = False


class Erasure(Given):
    """The patient's ID, typed again."""

    identifier: str


@router.get("")
def search(_: Operator, clinic: TheClinic, q: Words = "") -> list[Patient]:
    """The patient with that ID, then up to 50 whose name, ID or date of birth has every word."""
    with clinic.store.read() as reading:
        return patients.search(reading, q)


@router.post("/duplicates")
def likely_duplicates(details: Registration, _: Operator, clinic: TheClinic) -> list[Patient]:
    with clinic.store.read() as reading:
        return patients.likely_duplicates(reading, details)


@router.post("", status_code=HTTPStatus.CREATED)
def register(details: Registration, caller: Operator, clinic: TheClinic) -> Patient:
    with clinic.store.change(caller.name) as change:
        if not details.not_a_duplicate and patients.likely_duplicates(change, details):
            raise RefusedError("duplicate", later("This patient may be registered already."))
        return patients.register(change, details)


@router.post("/list", status_code=HTTPStatus.CREATED, openapi_extra=ANY_FILE)
async def register_list(
    request: Request, caller: Admin, clinic: TheClinic, name: FileName
) -> Imported:
    """The body is a CSV file or a workbook of that `name`. All are registered, or none."""
    return await uploaded(request, lambda data: register_all(clinic.store, caller.name, name, data))


@router.get("/{number}")
def get_patient(number: Id, _: Operator, clinic: TheClinic) -> Patient:
    with clinic.store.read() as reading:
        return patients.get(reading, number)


@router.put("/{number}")
def edit_patient(number: Id, details: Details, caller: Operator, clinic: TheClinic) -> Patient:
    with clinic.store.change(caller.name) as change:
        return workflow.edit_patient(change, number, details)


@router.get("/{number}/visits")
def history(number: Id, _: Operator, clinic: TheClinic) -> list[Visit]:
    """Newest first."""
    with clinic.store.read() as reading:
        return visits.history(reading, patients.get(reading, number).id)


@router.delete("/{number}/research-consent")
def withdraw_research_consent(number: Id, caller: Operator, clinic: TheClinic) -> None:
    with clinic.store.change(caller.name) as change:
        workflow.withdraw_research_consent(change, number)


@router.post("/{number}/erasure")
def erase(number: Id, given: Erasure, caller: Admin, clinic: TheClinic) -> None:
    """Delete a patient for good, with their visits and images."""
    with clinic.store.change(caller.name) as change:
        if patients.with_identifier(change, given.identifier) != patients.get(change, number):
            raise RefusedError("wrong_identifier", later("That is not this patient's ID."))
        workflow.erase_patient(change, number)
        if visits.open_visit(change) is None:
            clinic.station.choose(None, caller.name)
    clinic.store.sweep()
    clinic.store.database.forget_old_pages()
