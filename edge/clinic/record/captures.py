"""Photographs with their results, in a visit or in the inbox."""

import uuid
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel, TypeAdapter

from eyedge.clinic.record.database import Change, Reading, Row, now
from eyedge.clinic.record.fields import Eye
from eyedge.screening import Result

ORIGINAL, PREVIEW = "original", "preview"
_RESULT = TypeAdapter(Result)


class Capture(BaseModel):
    """`files` has the SHA-256 of its `original`, `preview`, `heatmap-*` and `frame-*`."""

    id: int
    uid: uuid.UUID
    visit_id: int | None
    eye: Eye | None
    camera: str
    file_name: str
    taken_at: datetime
    result: Result
    files: dict[str, str]
    also_in_visit: int | None


class Screened(NamedTuple):
    """A capture that has not been stored yet."""

    camera: str
    file_name: str
    taken_at: datetime
    result: Result
    files: Mapping[str, bytes]


def get(reading: Reading, number: int) -> Capture:
    return _capture(reading, reading.row("SELECT * FROM captures WHERE id = ?", number))


def of_visit(reading: Reading, visit: int) -> list[Capture]:
    rows = reading.rows("SELECT * FROM captures WHERE visit_id = ? ORDER BY id", visit)
    return [_capture(reading, row) for row in rows]


def inbox(reading: Reading, skip: int = 0, most: int = 48) -> list[Capture]:
    """Newest first."""
    query = "SELECT * FROM captures WHERE visit_id IS NULL ORDER BY id DESC LIMIT ? OFFSET ?"
    return [_capture(reading, row) for row in reading.rows(query, most, skip)]


def with_original(reading: Reading, digest: str) -> list[Capture]:
    query = "SELECT capture_id FROM files WHERE sha256 = ? AND role = ?"
    return [get(reading, row["capture_id"]) for row in reading.rows(query, digest, ORIGINAL)]


def add(change: Change, screened: Screened, digests: Mapping[str, str]) -> int:
    """Put it in the inbox. `digests` has the hash of each of its files, which are on the disk."""
    number = change.insert(
        "captures",
        uid=str(uuid.uuid4()),
        camera=screened.camera,
        file_name=screened.file_name,
        taken_at=screened.taken_at.astimezone().isoformat(timespec="seconds"),
        day=now().date().isoformat(),
        first_reason=next(iter(screened.result.quality.reasons), None),
        result=_RESULT.dump_json(screened.result).decode(),
    )
    for role, digest in digests.items():
        change.insert("files", capture_id=number, role=role, sha256=digest)
    return number


def _capture(reading: Reading, row: Row) -> Capture:
    listed = reading.rows("SELECT role, sha256 FROM files WHERE capture_id = ?", row["id"])
    files = {file["role"]: file["sha256"] for file in listed}
    elsewhere = reading.value(
        "SELECT visit_id FROM files JOIN captures ON id = capture_id"
        " WHERE sha256 = ? AND visit_id != coalesce(?, 0)",
        files.get(ORIGINAL),
        row["visit_id"],
    )
    row["result"] = _RESULT.validate_json(row["result"])
    return Capture(**row, files=files, also_in_visit=elsewhere)
