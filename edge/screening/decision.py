"""The safety rules: from the networks' logits to a decision."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from eyedge.imaging import View
from eyedge.pack.model import Model, probabilities, sigmoid
from eyedge.pack.rules import Rules
from eyedge.runtime import Logits
from eyedge.screening import measures
from eyedge.screening.result import Decision, Finding, Phenotype, Quality, Reason

_HIDES_DETAIL = {"unsupported", "too_small", "too_dark", "too_bright"}  # and so passes for blur


class Verdict(NamedTuple):
    decision: Decision
    quality: Quality
    findings: dict[str, Finding]


def unseen(decision: Decision, reason: Reason) -> Verdict:
    """The verdict when there is no retina to judge."""
    return Verdict(decision, Quality(0.0, gradable=False, reasons=[reason]), {})


def grade(rules: Rules, logits: Logits, diameter: int, view: View | None = None) -> Quality:
    """Say whether a fundus `diameter` pixels across can be graded, and with `view`, why not.

    Each comparison asks whether the healthy answer is proven, so NaN never yields it.
    """
    if rules.gate is None:
        return Quality(1.0, gradable=True, reasons=[])
    outputs = rules.outputs[rules.gate]
    scored = list(zip(outputs, probabilities(outputs, logits[rules.gate]).tolist(), strict=True))
    scores = {output.name: score for output, score in scored}
    failed = {output.name for output, score in scored if not score >= output.threshold}
    reasons = measures.flaws(view) if view else []
    if "retina" in failed:
        if "unsupported" in reasons and view and view.shape != "other":
            return Quality(0.0, False, ["unsupported", "not_a_retina"])
        return unseen("retake", "not_a_retina").quality

    if diameter < rules.min_fundus_px:
        reasons.append("too_small")
    if "gradable" in failed and view:
        reasons += measures.light_faults(view.pixels)
    blurred = "sharp" in failed if "sharp" in scores else bool(failed) and not reasons
    if blurred and not _HIDES_DETAIL.intersection(reasons):
        reasons.append(measures.blur_fault(view.pixels) if view else "out_of_focus")
    if "gradable" in failed:
        reasons.append("poor_quality")
    return Quality(scores["gradable"], not reasons, reasons, scores.get("sharp"))


def judge(rules: Rules, logits: Logits, diameter: int, view: View | None = None) -> Verdict:
    """Decide on one photograph."""
    return decide(rules, [logits], grade(rules, logits, diameter, view))


def decide(rules: Rules, frames: Sequence[Logits], quality: Quality) -> Verdict:
    """Decide on one or more frames of one eye, of which the worst has that quality.

    Their logits are averaged. Frames that disagree lean to referral, by half their deviation, and
    one confident frame is not outvoted.
    """
    if not quality.shows_retina:
        return Verdict("retake", quality, {})
    familiar = "unsupported" not in quality.reasons  # the detectors know nothing else
    findings, frames = {}, list(map(rules.refined, frames))
    for model in rules.detectors:
        if not all(model in frame for frame in frames):
            quality = flawed(quality, "no_disc") if quality.gradable else quality
            continue
        outputs, table = rules.outputs[model], np.array([frame[model] for frame in frames])
        fused = table.mean(axis=0) + table.std(axis=0) / 2 if len(table) > 1 else table[0]
        both = probabilities(outputs, [fused, table.max(axis=0)]).tolist()
        for output, mean, most in zip(outputs, *both, strict=True):
            confident = familiar and most >= (output.confident or 2)
            probability = most if confident else mean
            positive = not probability < output.threshold
            findings[output.name] = Finding(probability, output.threshold, positive, confident)
    return Verdict(_decision(quality.gradable, findings), quality, findings)


def flawed(quality: Quality, reason: Reason) -> Quality:
    """That quality, with one more reason why it cannot be graded."""
    return dataclasses.replace(quality, gradable=False, reasons=[*quality.reasons, reason])


def phenotypes(
    models: Sequence[Model], frames: Sequence[Logits], verdict: Verdict
) -> dict[str, Phenotype]:
    """Each phenotype that applies, from the mean over the frames that showed the disc."""
    found = {}
    for model in (model for model in models if applies(model, verdict)):
        if seen := [frame[model.name] for frame in frames if model.name in frame]:
            shares = sigmoid(seen).mean(axis=0)
            named = {o.name: float(p) for o, p in zip(model.outputs, shares, strict=True)}
            found[model.name] = Phenotype(max(named, key=named.__getitem__), named)
    return found


def applies(model: Model, verdict: Verdict) -> bool:
    """Whether a model is a phenotype that this eye should be given. A blurred disc has none."""
    if model.role != "phenotype" or verdict.quality.reasons == ["disc_only"]:
        return model.role == "phenotype"
    return verdict.quality.gradable and (not model.when or verdict.findings[model.when].positive)


def _decision(gradable: bool, findings: Mapping[str, Finding]) -> Decision:
    if gradable:
        return "refer" if any(f.positive for f in findings.values()) else "no_referral"
    # Disease itself spoils photographs, so a poor one must not hide a clear finding.
    return "refer" if any(f.confident for f in findings.values()) else "retake"
