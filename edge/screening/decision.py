"""The safety rules: from the networks' logits to a decision."""

from collections.abc import Mapping
from typing import NamedTuple

from eyedge.pack.manifest import Rules
from eyedge.runtime import Logits
from eyedge.screening.result import Decision, Finding, Quality, Reason


class Verdict(NamedTuple):
    decision: Decision
    quality: Quality
    findings: dict[str, Finding]


def unseen(decision: Decision, reason: Reason) -> Verdict:
    """The verdict when there is no retina to judge."""
    return Verdict(decision, Quality(0.0, gradable=False, reasons=[reason]), {})


def judge(rules: Rules, logits: Logits, diameter: int) -> Verdict:
    """Decide on a fundus `diameter` pixels across.

    Each comparison asks whether the healthy answer is proven, so NaN never yields it.
    """
    scored = {
        model: [
            (output, float(output.probability(logit)))
            for output, logit in zip(outputs, logits[model], strict=True)
        ]
        for model, outputs in rules.outputs.items()
    }
    (gradable, score), (retina, likeness) = scored.pop(rules.gate)
    if not likeness >= retina.threshold:
        return unseen("retake", "not_a_retina")

    reasons: list[Reason] = []
    if diameter < rules.min_fundus_px:
        reasons.append("too_small")
    if not score >= gradable.threshold:
        reasons.append("poor_quality")
    findings = {
        output.name: Finding(
            probability,
            output.threshold,
            positive=not probability < output.threshold,
            confident=output.confident is not None and probability >= output.confident,
        )
        for pairs in scored.values()
        for output, probability in pairs
    }
    return Verdict(_decide(not reasons, findings), Quality(score, not reasons, reasons), findings)


def _decide(gradable: bool, findings: Mapping[str, Finding]) -> Decision:
    if gradable:
        return "refer" if any(f.positive for f in findings.values()) else "no_referral"
    # Disease itself spoils photographs, so a poor one must not hide a clear finding.
    return "refer" if any(f.confident for f in findings.values()) else "retake"
