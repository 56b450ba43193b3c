"""Register the patients of a spreadsheet: all of them, or none."""

import re
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from babel.dates import get_month_names
from pydantic import BaseModel, ValidationError

from eyedge.clinic.record import patients
from eyedge.clinic.record.fields import folded
from eyedge.clinic.record.patients import Details
from eyedge.clinic.record.store import Store
from eyedge.clinic.words import LANGUAGES
from eyedge.errors import RecipeError, naming
from eyedge.tables import Row, read_table

MOST_PATIENTS = 100_000
_MOST_BYTES = 64 * 2**20
_SEXES = {"f": "female", "m": "male", "o": "other"}
_ORDERS = {"day first": (2, 1, 0), "month first": (2, 0, 1)}
_MONTHS = {
    folded(name).rstrip("."): number
    for language in LANGUAGES
    for width in ("wide", "abbreviated")
    for number, name in get_month_names(width, locale=language).items()
} | {"sep": 9}


class Imported(BaseModel):
    """`known` were registered already, and are left as they are."""

    added: int
    known: int


def register_all(store: Store, actor: str, name: str, data: bytes) -> Imported:
    """An ID that is registered under another name or birth is refused."""
    rows = read_table(Path(name), ("id", "family_name"), data, _MOST_BYTES)
    with naming(name):
        if len(rows) > MOST_PATIENTS:
            raise RecipeError(f"has more than the limit of {MOST_PATIENTS:,} patients")
        births = _dates([row.get("birth_date", "") for row in rows])
        people, added = list(map(_details, rows, births)), 0
        store.require_room(10 * len(data))
        with store.change(actor) as change:
            for person in people:
                if known := patients.with_loose_identifier(change, person.identifier):
                    _require_same(person, known)
                else:
                    patients.register(change, person)
                    added += 1
    return Imported(added=added, known=len(people) - added)


def _require_same(person: Details, known: patients.Patient) -> None:
    """A spreadsheet drops leading zeros, so 7 and 007 may be one patient or two."""
    names = {folded(f"{each.family_name} {each.given_name}") for each in (person, known)}
    if len(names) > 1 or len({person.birth_date, known.birth_date} - {None}) > 1:
        raise RecipeError(
            f"the ID {person.identifier} ({person.family_name}) is, or may be, the ID "
            f"{known.identifier} of {known.name}, whose name or birth differs"
        )


def _details(row: Row, birth: date | None) -> Details:
    sex = row.get("sex", "").lower()
    given = {
        "identifier": row["id"],
        "family_name": row["family_name"],
        "given_name": row.get("given_name", ""),
        "birth_date": birth,
        "sex": _SEXES.get(sex, sex) or None,
        "language": row.get("language", "").lower() or "en",
    }
    try:
        return Details.model_validate(given)
    except ValidationError as error:
        fault, who = error.errors()[0], row["id"] or row["family_name"]
        raise RecipeError(f"the {fault['loc'][0]} of {who!r}: {fault['msg']}") from error


def _dates(entries: Sequence[str]) -> list[date | None]:
    """One order of day and month must fit the whole column, and no other."""
    readings, misfits = [], []
    for order in _ORDERS.values():
        read = [_date(entry, order) for entry in entries]
        bad = [entry for entry, day in zip(entries, read, strict=True) if entry and not day]
        misfits.append(bad)
        readings += [] if bad else [read]
    if not readings:
        raise RecipeError(f"the birth_date {min(misfits, key=len)[0]!r}: write it as 1961-03-14")
    for entry, one, other in zip(entries, readings[0], readings[-1], strict=True):
        if one != other:
            raise RecipeError(f"the birth_date {entry!r} may be {one} or {other}: write it so")
    return readings[0]


def _date(entry: str, order: tuple[int, int, int]) -> date | None:
    """None for anything but a whole date with a year of four digits."""
    text = re.sub(r"[ t]\d\d?:\d\d.*|(?<=\d)(st|nd|rd|th)\b|\bde\b", " ", folded(entry))
    parts = re.findall(r"\d+|[^\W\d_]+", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", text))
    if len(parts) != 3 or 4 not in (len(parts[0]), len(parts[2])):
        return None
    if parts[0] in _MONTHS:
        order = _ORDERS["month first"]
    elif len(parts[0]) == 4:
        order = (0, 1, 2)
    elif parts[1] in _MONTHS:
        order = _ORDERS["day first"]
    try:
        year, month, day = (parts[place] for place in order)
        return date(int(year), _MONTHS.get(month) or int(month), int(day))
    except (ValueError, OverflowError):
        return None
