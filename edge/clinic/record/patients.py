"""Register and find patients, and notice one who is registered already."""

import re
import unicodedata
import uuid
from datetime import date
from difflib import SequenceMatcher
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel

from eyedge.clinic.record.database import Change, Reading
from eyedge.clinic.record.fields import Given, Name, OptionalName, folded
from eyedge.clinic.refusal import RefusedError
from eyedge.clinic.words import Language, later

MOST_FOUND = 50
_ALIKE = 0.75
Sex = Literal["female", "male", "other"]


def _possible(birth: date) -> date:
    # A device with no clock battery wakes in 1970, which must not stop registration.
    today = date.today()
    if birth.year < 1890 or (birth > today and today.year > 2020):
        raise ValueError(later("That date of birth is not possible."))
    return birth


def _for_dicom(identifier: str) -> str:
    if "\\" in identifier or len(identifier.encode()) > 64:
        raise ValueError(later("An ID cannot hold a backslash, or be longer than 64 bytes."))
    return identifier


class Details(Given):
    """A person with one name has it as `family_name`. `language` is their report's."""

    identifier: Annotated[Name, AfterValidator(_for_dicom)]
    family_name: Name
    given_name: OptionalName = ""
    birth_date: Annotated[date, AfterValidator(_possible)] | None = None
    sex: Sex | None = None
    language: Language = "en"


class Patient(BaseModel):
    id: int
    uid: uuid.UUID
    identifier: str
    family_name: str
    given_name: str
    birth_date: date | None
    sex: Sex | None
    language: Language

    @property
    def name(self) -> str:
        """Family name first, which is right in more places than the reverse."""
        return ", ".join(filter(None, (self.family_name, self.given_name)))


def get(reading: Reading, number: int) -> Patient:
    return Patient(**reading.row("SELECT * FROM patients WHERE id = ?", number))


def with_identifier(reading: Reading, identifier: str) -> Patient | None:
    number = reading.value("SELECT id FROM patients WHERE identifier_key = ?", _key(identifier))
    return get(reading, number) if number else None


def with_loose_identifier(reading: Reading, identifier: str) -> Patient | None:
    """The one with that ID, or else one whose ID differs only in punctuation and leading zeros."""
    number = reading.value("SELECT id FROM patients WHERE loose_identifier = ?", _loose(identifier))
    return with_identifier(reading, identifier) or (get(reading, number) if number else None)


def search(reading: Reading, text: str) -> list[Patient]:
    """The patient with that ID first, then the newest whose name, ID or birth has every word."""
    words = folded(text).replace(",", " ").split()[:6]
    every = " AND ".join(["instr(searched, ?)"] * len(words)) or "true"
    query = f"SELECT * FROM patients WHERE {every} ORDER BY id DESC LIMIT {MOST_FOUND}"
    exact = reading.rows("SELECT * FROM patients WHERE identifier_key = ?", _key(text))
    found = {row["id"]: row for row in (*exact, *reading.rows(query, *words))}
    return [Patient(**row) for row in found.values()]


def likely_duplicates(reading: Reading, details: Details) -> list[Patient]:
    """Those with nearly that ID, that name and nearly that birth, or the reverse."""
    keys = _keys(details)
    rows = reading.rows(
        "SELECT * FROM patients WHERE loose_identifier = ?1 OR birth_date = ?3"
        " OR (name_key = ?2 AND coalesce(substr(birth_date, 1, 4) = substr(?3, 1, 4)"
        " OR substr(birth_date, 5) = substr(?3, 5), true))",
        keys["loose_identifier"],
        name := keys["name_key"],
        details.birth_date and details.birth_date.isoformat(),
    )

    def alike(other: str) -> bool:
        shorter, longer = sorted((set(name.split()), set(other.split())), key=len)
        return shorter <= longer or SequenceMatcher(None, name, other).ratio() >= _ALIKE

    return [
        Patient(**row)
        for row in rows
        if row["loose_identifier"] == keys["loose_identifier"] or alike(row["name_key"])
    ][:MOST_FOUND]


def register(change: Change, details: Details) -> Patient:
    _require_free(change, details, None)
    number = change.insert("patients", uid=str(uuid.uuid4()), **_columns(details))
    change.audit("patient.registered", patient=number)
    return get(change, number)


def edit(change: Change, number: int, details: Details) -> Patient:
    before = get(change, number)
    _require_free(change, details, number)
    change.update("patients", number, **_columns(details))
    changed = [name for name, value in details if getattr(before, name) != value]
    change.audit("patient.edited", patient=number, fields=changed)
    return get(change, number)


def _require_free(reading: Reading, details: Details, own: int | None) -> None:
    if (holder := with_identifier(reading, details.identifier)) and holder.id != own:
        message = later("That ID belongs to %(name)s already.")
        raise RefusedError("identifier_taken", message, name=holder.name)


def _key(identifier: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", identifier).casefold().split())


def _loose(identifier: str) -> str:
    return re.sub(r"(?<!\d)0+(?=\d)|[\W_]", "", folded(identifier))


def _keys(details: Details) -> dict[str, str]:
    name = folded(f"{details.family_name} {details.given_name}")
    identifier = folded(details.identifier)
    return {
        "identifier_key": _key(details.identifier),
        "loose_identifier": _loose(details.identifier),
        "name_key": " ".join(sorted(re.split(r"[\s,.-]+", name.strip()))).strip(),
        # Chinese and Japanese names are written with no space between their parts.
        "searched": f"{identifier} {name.replace(' ', '')} {details.birth_date or ''}",
    }


def _columns(details: Details) -> dict[str, object]:
    return {**details.model_dump(mode="json", include=set(Details.model_fields)), **_keys(details)}
