"""The safety rules: from the networks' logits to a decision."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eyedge.pack import Manifest
from eyedge.runtime import Logits
from eyedge.screening.result import Decision, Finding, Quality, Reason


class Verdict(NamedTuple):
    decision: Decision
    quality: Quality
    findings: dict[str, Finding]


def sigmoid(logits: NDArray[Any]) -> NDArray[np.float64]:
    """Probabilities in double precision, which keeps large logits apart."""
    return np.asarray(np.exp(-np.logaddexp(0, -logits.astype(np.float64))))


def unseen(decision: Decision, reason: Reason) -> Verdict:
    """The verdict when there is no retina to judge."""
    return Verdict(decision, Quality(0.0, gradable=False, reasons=[reason]), {})


def judge(manifest: Manifest, logits: Logits, diameter: int) -> Verdict:
    """Decide on a fundus `diameter` pixels across.

    Each comparison asks whether the healthy answer is proven, so NaN never yields it.
    """
    gradable, retina = manifest.gate.outputs
    score, likeness = sigmoid(logits[manifest.gate.name]).tolist()
    if not likeness >= retina.threshold:
        return unseen("retake", "not_a_retina")

    reasons: list[Reason] = []
    if diameter < manifest.min_fundus_px:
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
        for model in manifest.detectors
        for output, probability in zip(
            model.outputs, sigmoid(logits[model.name]).tolist(), strict=True
        )
    }
    return Verdict(_decide(not reasons, findings), Quality(score, not reasons, reasons), findings)


def _decide(gradable: bool, findings: Mapping[str, Finding]) -> Decision:
    if gradable:
        return "refer" if any(f.positive for f in findings.values()) else "no_referral"
    # Disease itself spoils photographs, so a poor one must not hide a clear finding.
    return "refer" if any(f.confident for f in findings.values()) else "retake"
