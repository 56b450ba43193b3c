"""Setting up, signing in, and accounts."""

import ipaddress
from http import HTTPStatus

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from eyedge.clinic.record import accounts
from eyedge.clinic.record.accounts import (
    Account,
    AccountChange,
    Credentials,
    NewAccount,
    Password,
    UserName,
)
from eyedge.clinic.record.fields import Given, Name
from eyedge.clinic.refusal import RefusedError
from eyedge.clinic.web.access import SESSION_COOKIE, Admin, Operator, TheClinic, TheSessions
from eyedge.clinic.words import later

router = APIRouter(tags=["accounts"])


class SetUp(Given):
    clinic_name: Name
    name: UserName
    full_name: Name
    password: Password


class NewPassword(Given):
    current: accounts.Guess
    password: Password


class SignedIn(BaseModel):
    """Send `token` as `Authorization: Bearer`. With the cookie, send `csrf` as `X-CSRF-Token`."""

    token: str
    csrf: str
    account: Account


@router.post("/setup")
def set_up(
    given: SetUp, request: Request, response: Response, clinic: TheClinic, sessions: TheSessions
) -> SignedIn:
    """Make the first administrator. It works once, and only from the device itself."""
    if not ipaddress.ip_address(_address(request)).is_loopback:
        message = later("Set the clinic up on the device itself.")
        raise RefusedError("not_local", message, HTTPStatus.FORBIDDEN)
    with clinic.store.change(given.name) as change:
        if accounts.everyone(change):
            raise RefusedError("set_up", later("The clinic has been set up already."))
        accounts.add(change, NewAccount(**given.model_dump(exclude={"clinic_name"}), role="admin"))
        change.set("clinic_name", given.clinic_name)
    credentials = Credentials(name=given.name, password=given.password)
    return sign_in(credentials, request, response, clinic, sessions)


@router.post("/session")
def sign_in(
    given: Credentials,
    request: Request,
    response: Response,
    clinic: TheClinic,
    sessions: TheSessions,
) -> SignedIn:
    name = given.name.strip().casefold()
    sessions.guess(name, _address(request))
    try:
        with clinic.store.read() as reading:
            account = accounts.authenticate(reading, name, given.password)
    except RefusedError:
        with clinic.store.change("eyedge") as change:
            # What was typed may be a password or a scanned patient ID, so only a real name is kept.
            known = change.value("SELECT name FROM accounts WHERE name = ?", name)
            change.audit("sign_in.refused", name=known)
        raise
    try:
        with clinic.store.change(name) as change:
            change.audit("signed_in")
    except RefusedError:
        pass  # a full disk must not keep out the administrator who can clear it
    session, secure = sessions.begin(name, _address(request)), request.url.scheme == "https"
    response.set_cookie(
        SESSION_COOKIE, session.token, secure=secure, httponly=True, samesite="strict"
    )
    return SignedIn(token=session.token, csrf=session.csrf, account=account)


@router.get("/session")
def who_am_i(caller: Operator) -> Account:
    """Like most calls, this puts off the idle lock."""
    return caller.account


@router.delete("/session")
def sign_out(caller: Operator, sessions: TheSessions, response: Response) -> None:
    sessions.end(caller.session)
    response.delete_cookie(SESSION_COOKIE)


@router.put("/session/password")
def change_password(
    given: NewPassword, request: Request, caller: Operator, clinic: TheClinic, sessions: TheSessions
) -> None:
    """Ends the caller's other sessions."""
    sessions.guess(caller.name, _address(request))
    with clinic.store.change(caller.name) as change:
        accounts.authenticate(change, caller.name, given.current)
        accounts.edit(change, caller.name, AccountChange(password=given.password))
    sessions.end_all(caller.name, but=caller.session)


@router.get("/accounts")
def list_accounts(_: Admin, clinic: TheClinic) -> list[Account]:
    with clinic.store.read() as reading:
        return accounts.everyone(reading)


@router.post("/accounts", status_code=HTTPStatus.CREATED)
def add_account(new: NewAccount, caller: Admin, clinic: TheClinic) -> Account:
    with clinic.store.change(caller.name) as change:
        return accounts.add(change, new)


@router.patch("/accounts/{name}")
def change_account(
    name: str, wanted: AccountChange, caller: Admin, clinic: TheClinic, sessions: TheSessions
) -> Account:
    """Ends that account's sessions."""
    with clinic.store.change(caller.name) as change:
        account = accounts.edit(change, name, wanted)
    sessions.end_all(name, but=caller.session)
    return account


def _address(request: Request) -> str:
    return request.client.host if request.client else "0.0.0.0"
