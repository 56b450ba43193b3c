"""The safety rules for a visit: from each eye's captures to the patient's result."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import BaseModel

from eyedge.capture.attempt import merit
from eyedge.clinic.record.fields import Eye
from eyedge.screening import Result

ATTEMPTS = 3
Decision = Literal["refer", "no_referral", "ungradable"]


class EyeOutcome(BaseModel):
    """`findings` maps each ground for referral to the capture that shows it most clearly."""

    state: Literal["refer", "no_referral", "retake", "ungradable", "missing"]
    best_capture: int | None
    findings: dict[str, int]
    attempts: int


def of_eye(results: Mapping[int, Result], more_to_come: bool) -> EyeOutcome:
    """The best capture counts, except that a confident finding in any capture refers."""
    if not results:
        return EyeOutcome(state="missing", best_capture=None, findings={}, attempts=0)
    qualities = {number: result.quality for number, result in results.items()}
    best = max(results, key=lambda n: (qualities[n].gradable, merit(qualities[n]), n))
    grounds = sorted(
        (place, finding.probability, name, number)
        for number, result in results.items()
        for place, (name, finding) in enumerate(result.findings.items())
        if finding.confident or (number == best and name in result.referring)
    )
    outcome = EyeOutcome(
        state="retake" if more_to_come and len(results) < ATTEMPTS else "ungradable",
        best_capture=best,
        findings={name: number for *_, name, number in grounds},
        attempts=len(results),
    )
    if grounds:
        outcome.state = "refer"
    elif results[best].decision == "no_referral":
        outcome.state = "no_referral"
    return outcome


def of_patient(eyes: Mapping[Eye, EyeOutcome]) -> Decision:
    """Only two eyes that are each proven well need no referral."""
    states: Sequence[str] = [outcome.state for outcome in eyes.values()]
    if "refer" in states:
        return "refer"
    return "no_referral" if states == ["no_referral"] * 2 else "ungradable"
