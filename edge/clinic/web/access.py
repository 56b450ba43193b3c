"""What a route depends on: the clinic, the caller's language, and a caller who may call it."""

import hmac
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated

from fastapi import Depends, Path, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from eyedge.clinic.record import accounts
from eyedge.clinic.record.accounts import Account, Role
from eyedge.clinic.refusal import RefusedError
from eyedge.clinic.service import Clinic
from eyedge.clinic.web.sessions import Session, Sessions
from eyedge.clinic.words import LANGUAGES, Language, later

SESSION_COOKIE, LANGUAGE_COOKIE, CSRF_HEADER = "eyedge_session", "eyedge_language", "X-CSRF-Token"
SAFE_METHODS = ("GET", "HEAD")
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


@dataclass(frozen=True)
class Caller:
    account: Account
    session: Session

    @property
    def name(self) -> str:
        return self.account.name


def language_of(request: Request) -> Language:
    """The one chosen in this browser, or else the first that it asks for."""
    asked = request.headers.get("accept-language", "").split(",")
    wishes = [request.cookies.get(LANGUAGE_COOKIE), *(each.strip()[:2].lower() for each in asked)]
    return next((language for wish in wishes for language in LANGUAGES if wish == language), "en")


async def _clinic(request: Request) -> Clinic:
    clinic: Clinic = request.app.state.clinic
    return clinic


async def _sessions(request: Request) -> Sessions:
    sessions: Sessions = request.app.state.sessions
    return sessions


TheClinic = Annotated[Clinic, Depends(_clinic)]
TheSessions = Annotated[Sessions, Depends(_sessions)]


class Requires:
    """A signed-in caller with a role. A page's own polling must not `touch` the session."""

    def __init__(self, role: Role, touch: bool = True) -> None:
        self.role, self._touch = role, touch

    def __call__(
        self, request: Request, clinic: TheClinic, sessions: TheSessions, bearer: _Bearer
    ) -> Caller:
        token = bearer.credentials if bearer else request.cookies.get(SESSION_COOKIE, "")
        if (session := sessions.find(token, self._touch)) is None:
            raise RefusedError("signed_out", later("Please sign in."), HTTPStatus.UNAUTHORIZED)
        proof = request.headers.get(CSRF_HEADER, "").encode()
        needs_proof = not bearer and request.method not in SAFE_METHODS
        if needs_proof and not hmac.compare_digest(proof, session.csrf.encode()):
            message = later("This page is out of date. Reload it and try again.")
            raise RefusedError("csrf", message, HTTPStatus.FORBIDDEN)
        with clinic.store.read() as reading:
            account = accounts.get(reading, session.name)
        if not (account.active and account.may(self.role)):
            message = later("Your account is not allowed to do this.")
            raise RefusedError("forbidden", message, HTTPStatus.FORBIDDEN)
        return Caller(account, session)


Operator = Annotated[Caller, Depends(Requires("operator"))]
Onlooker = Annotated[Caller, Depends(Requires("operator", touch=False))]
Reviewer = Annotated[Caller, Depends(Requires("reviewer"))]
Admin = Annotated[Caller, Depends(Requires("admin"))]
Id = Annotated[int, Path(ge=1, lt=2**62)]
