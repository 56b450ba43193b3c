"""Finished visits as CSV, a row each."""

import csv
import io
from collections.abc import Iterable, Iterator
from datetime import date

from eyedge.clinic.record import visits
from eyedge.clinic.record.fields import EYES
from eyedge.clinic.record.store import Store
from eyedge.clinic.record.visits import Visit
from eyedge.text import inert

COLUMNS = (
    *("visit", "opened_at", "identifier", "family_name", "given_name", "birth_date", "sex"),
    *("result", "engine_result", "right_eye", "right_findings", "left_eye", "left_findings"),
    *("operator", "reviewer", "note", "not_screened", "pack"),
)
_BATCH = 200


def visits_csv(store: Store, first: date, last: date) -> Iterator[str]:
    """It starts with a byte order mark, without which Excel garbles names."""
    yield "\ufeff" + _lines([COLUMNS])
    after = 0
    while True:
        with store.read() as reading:
            found = visits.between(reading, first, last, after, _BATCH)
            rows = [_cells(visits.get(reading, visit.id)) for visit in found]
        if not found:
            return
        yield _lines(rows)
        after = found[-1].id


def _cells(visit: Visit) -> list[object]:
    patient, review, eyes = visit.patient, visit.review, [visit.eyes[eye] for eye in EYES]
    return [
        *(visit.id, visit.opened_at.isoformat(), patient.identifier),
        *(patient.family_name, patient.given_name, patient.birth_date, patient.sex),
        *(visit.status, visit.decision),
        *(cell for eye in eyes for cell in (eye.state, "|".join(eye.findings))),
        *(visit.operator, review and review.reviewer, review and review.note),
        "|".join(visit.not_screened),
        "|".join(dict.fromkeys(capture.result.pack for capture in visit.captures)),
    ]


def _lines(rows: Iterable[Iterable[object]]) -> str:
    # Everything is quoted, so a spreadsheet that splits at semicolons cannot start a cell mid-text.
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL)
    writer.writerows([inert("" if cell is None else str(cell)) for cell in row] for row in rows)
    return text.getvalue()
