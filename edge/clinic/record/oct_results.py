"""The OCT measurements and charts that are attached to visits."""

import json
from typing import Any

from pydantic import BaseModel

from eyedge.clinic.record.database import Change, Reading


class Attached(BaseModel):
    """`result` is as `eyedge oct --format jsonl` writes it."""

    id: int
    visit_id: int
    result: dict[str, Any]

    @property
    def refers(self) -> bool:
        return bool(self.result["decision"] == "refer")


def of_visit(reading: Reading, visit: int) -> list[Attached]:
    query = "SELECT id, visit_id, result FROM oct_results WHERE visit_id = ? ORDER BY id"
    rows = reading.rows(query, visit)
    return [Attached(**row | {"result": json.loads(row["result"])}) for row in rows]


def chart(reading: Reading, number: int) -> bytes:
    return bytes(reading.row("SELECT chart FROM oct_results WHERE id = ?", number)["chart"])


def add(change: Change, visit: int, result: dict[str, Any], drawn: bytes) -> int | None:
    """None if the visit has that result already."""
    if any(other.result == result for other in of_visit(change, visit)):
        return None
    return change.insert("oct_results", visit_id=visit, result=json.dumps(result), chart=drawn)
