"""Who may sign in, and as what."""

import functools
import threading
from http import HTTPStatus
from typing import Annotated, Literal, get_args

import argon2
from pydantic import BaseModel, BeforeValidator, Field

from eyedge.clinic.record.database import Change, Reading
from eyedge.clinic.record.fields import Given, Name
from eyedge.clinic.refusal import RefusedError
from eyedge.clinic.words import later

Role = Literal["operator", "reviewer", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Each may do whatever those before it may."""

UserName = Annotated[
    str,
    Field(pattern=r"^\w[\w.@-]*$", max_length=32),
    BeforeValidator(lambda name: name.strip().casefold() if isinstance(name, str) else name),
]
Password = Annotated[str, Field(min_length=10, max_length=256)]
Guess = Annotated[str, Field(max_length=256)]

_HASHER = argon2.PasswordHasher(time_cost=6, memory_cost=32 * 1024, parallelism=1)
_ONE_AT_A_TIME = threading.Lock()  # a hash takes 32 MiB


class Account(BaseModel):
    name: str
    full_name: str
    role: Role
    active: bool

    def may(self, role: Role) -> bool:
        """Whether it may do what needs that role."""
        return ROLES.index(self.role) >= ROLES.index(role)


class NewAccount(Given):
    name: UserName
    full_name: Name
    role: Role = "operator"
    password: Password


class Credentials(Given):
    name: Guess
    password: Guess


class AccountChange(Given):
    role: Role | None = None
    active: bool | None = None
    password: Password | None = None


def everyone(reading: Reading) -> list[Account]:
    return [Account(**row) for row in reading.rows("SELECT * FROM accounts ORDER BY name")]


def get(reading: Reading, name: str) -> Account:
    return Account(**reading.row("SELECT * FROM accounts WHERE name = ?", name))


def add(change: Change, new: NewAccount) -> Account:
    if change.value("SELECT 1 FROM accounts WHERE name = ?", new.name):
        raise RefusedError("name_taken", later("That user name is taken."))
    fields = new.model_dump(exclude={"password"})
    change.insert("accounts", **fields, password_hash=_hash(new.password))
    change.audit("account.added", name=new.name, role=new.role)
    return get(change, new.name)


def edit(change: Change, name: str, wanted: AccountChange) -> Account:
    """An account is never deleted, because the audit trail names it."""
    get(change, name)
    change.run(
        "UPDATE accounts SET role = coalesce(?, role), active = coalesce(?, active),"
        " password_hash = coalesce(?, password_hash) WHERE name = ?",
        wanted.role,
        wanted.active,
        wanted.password and _hash(wanted.password),
        name,
    )
    if not change.value("SELECT 1 FROM accounts WHERE role = 'admin' AND active"):
        raise RefusedError("last_admin", later("The clinic needs at least one administrator."))
    detail = wanted.model_dump(exclude_none=True, exclude={"password"})
    change.audit("account.changed", name=name, new_password=bool(wanted.password), **detail)
    return get(change, name)


def authenticate(reading: Reading, name: str, password: str) -> Account:
    """Takes as long for a name that nobody has."""
    stored = reading.value("SELECT password_hash FROM accounts WHERE name = ? AND active", name)
    hashed = stored or _decoy()
    try:
        with _ONE_AT_A_TIME:
            _HASHER.verify(hashed, password)
    except argon2.exceptions.VerificationError:
        stored = None
    if stored is None:
        message = later("The user name or the password is wrong.")
        raise RefusedError("wrong_password", message, HTTPStatus.UNAUTHORIZED)
    return get(reading, name)


def _hash(password: str) -> str:
    with _ONE_AT_A_TIME:
        return _HASHER.hash(password)


@functools.cache
def _decoy() -> str:
    return _hash("")
