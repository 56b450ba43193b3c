"""The pages. They only read: every change that their forms make is a call to the API."""

from datetime import date, timedelta
from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from eyedge.clinic.exchange import outbox
from eyedge.clinic.record import accounts, patients, visits
from eyedge.clinic.web import api_accounts, api_captures, api_patients, api_upkeep, api_visits
from eyedge.clinic.web.access import (
    LANGUAGE_COOKIE,
    Admin,
    Caller,
    Id,
    Operator,
    Reviewer,
    TheClinic,
)
from eyedge.clinic.web.rendering import render
from eyedge.clinic.words import Language

router = APIRouter(include_in_schema=False)
_Day = Annotated[date | None, Query(gt=date.min, lt=date.max)]


def _page(request: Request, caller: Caller, template: str, /, **values: object) -> Response:
    status = api_upkeep.status(caller, request.app.state.clinic, request.app.state.sessions)
    return render(request, f"{template}.html", caller, status=status, **values)


def _go(to: str) -> Response:
    return RedirectResponse(to, HTTPStatus.SEE_OTHER)


@router.get("/sign-in")
def sign_in(request: Request, clinic: TheClinic) -> Response:
    with clinic.store.read() as reading:
        is_new, name = not accounts.everyone(reading), reading.setting("clinic_name", "")
    return render(
        request, "sign_in.html", None, is_new=is_new, name=name, demo=request.app.state.demo
    )


@router.post("/language/{language}")
def choose_language(language: Language, response: Response) -> None:
    response.set_cookie(LANGUAGE_COOKIE, language, max_age=400 * 86400, samesite="strict")


@router.get("/")
def today(request: Request, caller: Operator, clinic: TheClinic, day: _Day = None) -> Response:
    day = day or date.today()
    around = day - timedelta(1), day + timedelta(1)
    listed = api_visits.day_list(caller, clinic, day)
    return _page(request, caller, "day", day=day, around=around, visits=listed, today=date.today())


@router.get("/patients")
def find(
    request: Request, caller: Operator, clinic: TheClinic, q: api_patients.Words = ""
) -> Response:
    """A scanner types an ID and Enter, which leads straight to its patient."""
    with clinic.store.read() as reading:
        if patient := patients.with_identifier(reading, q):
            return _go(f"/patients/{patient.id}")
        found = patients.search(reading, q)
    is_identifier = any(character.isdigit() for character in q)
    return _page(request, caller, "patients", q=q, found=found, is_identifier=is_identifier)


@router.get("/patients/{number}")
def patient(request: Request, number: Id, caller: Operator, clinic: TheClinic) -> Response:
    shown = api_patients.get_patient(number, caller, clinic)
    history = api_patients.history(number, caller, clinic)
    return _page(request, caller, "patient", patient=shown, history=history)


@router.get("/visits/{number}")
def visit(request: Request, number: Id, caller: Operator, clinic: TheClinic) -> Response:
    camera = api_captures.camera_status(request, caller, clinic)
    with clinic.store.read() as reading:
        shown, trail = visits.get(reading, number), reading.trail(visit=number)
        parcels = outbox.parcels(reading, number)
    if shown.state != "open":
        return _page(request, caller, "result", visit=shown, trail=trail, parcels=parcels)
    kinds = {each.is_video for each in clinic.station.inputs}
    values = {"camera": camera, "has_video": True in kinds, "has_folder": False in kinds}
    return _page(request, caller, "capture", visit=shown, trail=trail, **values)


@router.get("/inbox")
def inbox(
    request: Request,
    caller: Operator,
    clinic: TheClinic,
    skip: Annotated[int, Query(ge=0, lt=2**31)] = 0,
) -> Response:
    with clinic.store.read() as reading:
        recent = visits.recent(reading)
    waiting = api_captures.inbox(caller, clinic, skip)
    return _page(request, caller, "inbox", waiting=waiting, visits=recent, skip=skip)


@router.get("/reviews")
def reviews(request: Request, caller: Reviewer, clinic: TheClinic) -> Response:
    return _page(request, caller, "reviews", visits=api_visits.review_queue(caller, clinic))


@router.get("/dashboard")
def dashboard(
    request: Request, caller: Operator, clinic: TheClinic, days: api_upkeep.Days = 30
) -> Response:
    return _page(request, caller, "dashboard", figures=api_upkeep.figures(caller, clinic, days))


@router.get("/outbox")
def queue(request: Request, caller: Operator, clinic: TheClinic) -> Response:
    return _page(request, caller, "outbox", parcels=api_upkeep.queue(caller, clinic))


@router.get("/account")
def account(request: Request, caller: Operator) -> Response:
    return _page(request, caller, "account")


@router.get("/settings")
def settings(request: Request, caller: Admin, clinic: TheClinic) -> Response:
    return _page(
        request,
        caller,
        "settings",
        accounts=api_accounts.list_accounts(caller, clinic),
        destinations=api_upkeep.list_destinations(caller, clinic),
        packs=api_upkeep.list_packs(caller, clinic),
        drives=api_upkeep.list_drives(caller),
    )


@router.get("/audit")
def audit(
    request: Request, caller: Admin, clinic: TheClinic, before: api_upkeep.Before = None
) -> Response:
    return _page(request, caller, "audit", trail=api_upkeep.audit_trail(caller, clinic, before))
