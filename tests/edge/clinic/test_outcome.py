"""The safety rules of a visit, over every mixture of captures."""

from hypothesis import given, settings
from hypothesis import strategies as st

from eyedge.clinic.record import outcome
from eyedge.screening import Finding, Quality, Result


@st.composite
def _results(draw):
    gradable, score = draw(st.booleans()), draw(st.floats(0, 1))
    probability = draw(st.sampled_from([None, 0.01, 0.3, 0.9]))
    if probability is None:
        return Result(None, "retake", None, Quality(0, False, ["no_fundus"]), {}, [], "", "", "")
    finding = Finding(probability, 0.2, probability > 0.2, probability > 0.5)
    refers = finding.positive if gradable else finding.confident
    decision = "refer" if refers else "no_referral" if gradable else "retake"
    quality = Quality(score, gradable, [] if gradable else ["poor_quality"])
    return Result(None, decision, None, quality, {"dr": finding}, [], "", "", "")


@settings(max_examples=400)
@given(st.lists(_results(), max_size=4), st.lists(_results(), max_size=4), st.booleans())
def test_no_referral_needs_each_eyes_best_capture_clear_and_none_confident(right, left, is_open):
    def is_clear(results):
        gradable = [result for result in reversed(results) if result.quality.gradable]
        best = max(gradable, key=lambda result: result.quality.score, default=None)
        confident = any(f.confident for result in results for f in result.findings.values())
        return best is not None and best.decision == "no_referral" and not confident

    taken = {"right": right, "left": left}
    eyes = {eye: outcome.of_eye(dict(enumerate(each)), is_open) for eye, each in taken.items()}
    decision = outcome.of_patient(eyes)
    assert (decision == "no_referral") == (is_clear(right) and is_clear(left))
    assert (decision == "refer") == any(eye.findings for eye in eyes.values())
