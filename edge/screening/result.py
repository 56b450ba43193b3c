"""What screening one photograph yields."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

Decision = Literal["refer", "no_referral", "retake", "error"]
Reason = Literal["error", "no_fundus", "not_a_retina", "too_small", "poor_quality"]


@dataclass(frozen=True)
class Quality:
    """Whether the photograph can be graded. It is `gradable` when there are no `reasons`."""

    score: float
    gradable: bool
    reasons: list[Reason]


@dataclass(frozen=True)
class Finding:
    """One detector output. A `confident` finding refers even in an ungradable photograph."""

    probability: float
    threshold: float
    positive: bool
    confident: bool


@dataclass(frozen=True)
class Result:
    """One input's outcome. `file` is None for an array, and `error` unless that is the decision."""

    file: str | None
    decision: Decision
    error: str | None
    quality: Quality
    findings: dict[str, Finding]
    not_screened: list[str]
    pack: str
    backend: str
    precision: str

    def to_dict(self) -> dict[str, Any]:
        """The object that `eyedge screen --format jsonl` writes."""
        return asdict(self)
