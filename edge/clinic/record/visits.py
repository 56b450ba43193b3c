"""A visit as it stands, and the lists of visits."""

import json
import uuid
from datetime import date, datetime
from typing import Literal

from pydantic import BaseModel, computed_field

from eyedge.clinic.record import captures, oct_results, outcome, patients
from eyedge.clinic.record.captures import Capture
from eyedge.clinic.record.database import Reading, Row
from eyedge.clinic.record.fields import EYES, Eye
from eyedge.clinic.record.oct_results import Attached
from eyedge.clinic.record.outcome import Decision, EyeOutcome
from eyedge.clinic.record.patients import Patient

Verdict = Literal["refer", "no_referral"]
Status = Literal["open", "cancelled", "refer", "no_referral", "ungradable", "incomplete"]


class Review(BaseModel):
    """`findings` has, for each eye that the clinician graded, whether each finding is there."""

    reviewer: str
    full_name: str
    at: datetime
    decision: Verdict
    note: str
    findings: dict[Eye, dict[str, bool]]


class Summary(BaseModel):
    """`decision` is the engine's. `complete` says that both eyes were photographed."""

    id: int
    uid: uuid.UUID
    patient: Patient
    state: Literal["open", "finished", "cancelled"]
    opened_at: datetime
    operator: str
    research_consent: bool
    decision: Decision
    complete: bool
    revision: int
    corrected_after_sending: bool
    review: Review | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Status:
        """What to show: the clinician's decision if there is one. Only `no_referral` clears."""
        if self.state != "finished":
            return self.state
        if self.review and (self.review.decision, self.decision) != ("refer", "ungradable"):
            return self.review.decision
        return (
            "incomplete" if self.decision == "ungradable" and not self.complete else self.decision
        )


class Visit(Summary):
    eyes: dict[Eye, EyeOutcome]
    captures: list[Capture]
    oct: list[Attached]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def not_screened(self) -> list[str]:
        """What the packs that screened it do not look for."""
        return list(dict.fromkeys(name for c in self.captures for name in c.result.not_screened))

    def capture(self, number: int | None) -> Capture | None:
        return next((capture for capture in self.captures if capture.id == number), None)


def get(reading: Reading, number: int) -> Visit:
    row = reading.row("SELECT * FROM visits WHERE id = ?", number)
    taken = captures.of_visit(reading, number)
    eyes = {
        eye: outcome.of_eye({c.id: c.result for c in taken if c.eye == eye}, row["state"] == "open")
        for eye in EYES
    }
    return Visit(
        **_joined(reading, row),
        eyes=eyes,
        captures=taken,
        oct=oct_results.of_visit(reading, number),
    )


def open_visit(reading: Reading) -> Visit | None:
    """The visit in progress. There is one camera, so there is at most one."""
    number = reading.value("SELECT id FROM visits WHERE state = 'open'")
    return get(reading, number) if number else None


def on_day(reading: Reading, day: date) -> list[Summary]:
    return _summaries(reading, "day = ? ORDER BY id DESC", day.isoformat())


def recent(reading: Reading) -> list[Summary]:
    return _summaries(reading, "state != 'cancelled' ORDER BY id DESC LIMIT 60")


def between(reading: Reading, first: date, last: date, after: int, most: int) -> list[Summary]:
    """Finished visits with numbers above `after`, oldest first."""
    where = "id > ? AND +day BETWEEN ? AND ? AND state = 'finished' ORDER BY id LIMIT ?"
    return _summaries(reading, where, after, first.isoformat(), last.isoformat(), most)


def history(reading: Reading, patient: int) -> list[Visit]:
    query = "SELECT id FROM visits WHERE patient_id = ? AND state != 'cancelled' ORDER BY id DESC"
    return [get(reading, row["id"]) for row in reading.rows(query, patient)]


def to_review(reading: Reading, most: int = 100) -> list[Summary]:
    """Referrals first, then the oldest."""
    waiting = "state = 'finished' AND review_id IS NULL"
    return _summaries(reading, f"{waiting} ORDER BY decision = 'no_referral', id LIMIT ?", most)


def _summaries(reading: Reading, where: str, *values: object) -> list[Summary]:
    rows = reading.rows(f"SELECT * FROM visits WHERE {where}", *values)
    return [Summary(**_joined(reading, row)) for row in rows]


def _joined(reading: Reading, row: Row) -> Row:
    review = None
    if row["review_id"]:
        query = "SELECT * FROM reviews JOIN accounts ON name = reviewer WHERE id = ?"
        found = reading.row(query, row["review_id"])
        review = Review(**found | {"findings": json.loads(found["findings"])})
    return row | {"patient": patients.get(reading, row["patient_id"]), "review": review}
