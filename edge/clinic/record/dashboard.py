"""How the clinic and its cameras are doing."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import date, timedelta

import numpy as np
from pydantic import BaseModel

from eyedge.clinic.record.database import Reading
from eyedge.pack import Pack

FEWEST_FOR_DRIFT = 40
_RECENT = 200  # gradable captures from each camera
_TOLERATED = 0.15  # in the share of scores under any decile, beyond what chance explains
_CHANCE = 1.63  # Kolmogorov's statistic at the 1% level, times the root of the count


class Day(BaseModel):
    """`referred` follows the clinician where one has signed, and includes `ungradable`."""

    day: date
    visits: int = 0
    referred: int = 0
    ungradable: int = 0


class Camera(BaseModel):
    name: str
    captures: int
    refused: int
    reasons: dict[str, int]


class Drift(BaseModel):
    """A camera's recent scores for a finding, against those that the pack was validated on."""

    camera: str
    finding: str
    captures: int
    above_median: float


class Dashboard(BaseModel):
    """`drift` is None for a pack that has no reference scores."""

    days: list[Day]
    visits: int
    referred: int
    ungradable: int
    cameras: list[Camera]
    drift: list[Drift] | None


def dashboard(reading: Reading, pack: Pack, last: date, length: int) -> Dashboard:
    """The figures for `length` days that end on `last`."""
    days = {day: Day(day=day) for day in (last - timedelta(n) for n in reversed(range(length)))}
    span = min(days).isoformat(), last.isoformat()
    for row in reading.rows(
        "SELECT day, count(*) visits, sum(coalesce(r.decision, v.decision) != 'no_referral')"
        " referred, sum(v.decision = 'ungradable') ungradable FROM visits v LEFT JOIN reviews r"
        " ON r.id = review_id WHERE day BETWEEN ? AND ? AND state = 'finished' GROUP BY day",
        *span,
    ):
        days[date.fromisoformat(row["day"])] = Day(**row)
    counts: dict[str, Counter[str | None]] = defaultdict(Counter)
    for row in reading.rows(
        "SELECT camera, first_reason, count(*) n FROM captures WHERE day BETWEEN ? AND ?"
        " GROUP BY camera, first_reason",
        *span,
    ):
        counts[row["camera"]][row["first_reason"]] = row["n"]
    cameras = [
        Camera(
            name=name,
            captures=reasons.total(),
            refused=reasons.total() - reasons[None],
            reasons={reason: count for reason, count in reasons.most_common() if reason},
        )
        for name, reasons in counts.items()
    ]
    has_reference = any(model.deciles for model in pack.manifest.detectors)
    return Dashboard(
        days=list(days.values()),
        visits=sum(day.visits for day in days.values()),
        referred=sum(day.referred for day in days.values()),
        ungradable=sum(day.ungradable for day in days.values()),
        cameras=cameras,
        drift=[d for name in counts for d in _drift(reading, pack, name)]
        if has_reference
        else None,
    )


def _drift(reading: Reading, pack: Pack, camera: str) -> Iterator[Drift]:
    query = "SELECT result FROM captures WHERE camera = ? AND first_reason IS NULL"
    rows = reading.rows(f"{query} ORDER BY id DESC LIMIT {_RECENT}", camera)
    results = (json.loads(row["result"]) for row in rows)
    findings = [result["findings"] for result in results if result["pack"] == pack.label]
    for model in pack.manifest.detectors:
        for output, deciles in zip(model.outputs, model.deciles or (), strict=False):
            scores = np.array([f[output.name]["probability"] for f in findings if output.name in f])
            if len(scores) >= FEWEST_FOR_DRIFT:
                under = (scores[:, None] <= output.probability(deciles)).mean(axis=0)
                gap = np.abs(under - np.arange(1, 10) / 10).max()
                if gap > _TOLERATED + _CHANCE / math.sqrt(len(scores)):
                    yield Drift(
                        camera=camera,
                        finding=output.name,
                        captures=len(scores),
                        above_median=1 - under[4],
                    )
