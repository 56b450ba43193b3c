import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from eyedge.pack import Pack
from eyedge.screening.decision import decide, judge

MANIFEST = Pack().manifest
FINDINGS = MANIFEST.detectors[0].outputs
GOOD, POOR, IMPOSTOR = [9, 9, 9], [-9, 9, 9], [9, -9, 9]
LOGIT = st.one_of(st.floats(-12, 12), st.just(-20.0), st.just(float("nan")))


def _judge(gate, findings, diameter=512):
    logits = {"quality": np.array(gate), "detector": np.array(findings)}
    return judge(MANIFEST.rules, logits, diameter)


def _dr(probability):
    return [np.log(probability / (1 - probability)), *[-20] * 7]


DOUBTFUL = (FINDINGS[0].threshold + FINDINGS[0].confident) / 2


@pytest.mark.parametrize(
    ("gate", "dr", "diameter", "decision", "reasons"),
    [
        (GOOD, 0.001, 512, "no_referral", []),
        (GOOD, DOUBTFUL, 512, "refer", []),
        (POOR, 0.001, 512, "retake", ["poor_quality"]),
        (POOR, DOUBTFUL, 512, "retake", ["poor_quality"]),
        (POOR, 0.999, 512, "refer", ["poor_quality"]),  # disease blurs images
        ([9, 9, -9], 0.001, 512, "retake", ["out_of_focus"]),
        (GOOD, 0.001, 255, "retake", ["too_small"]),
        (IMPOSTOR, 0.999, 512, "retake", ["not_a_retina"]),
    ],
)
def test_the_rules(gate, dr, diameter, decision, reasons):
    verdict = _judge(gate, _dr(dr), diameter)
    assert (verdict.decision, verdict.quality.reasons) == (decision, reasons)
    assert verdict.quality.gradable == (not reasons)


@pytest.mark.parametrize("index", range(len(FINDINGS)))
def test_each_finding_refers_alone(index):
    verdict = _judge(GOOD, np.where(np.arange(8) == index, 20, -20))
    assert verdict.decision == "refer"
    assert [name for name, f in verdict.findings.items() if f.positive] == [FINDINGS[index].name]


@pytest.mark.parametrize(
    ("frames", "decision"),
    [
        ([DOUBTFUL, 0.001, 0.001], "no_referral"),
        ([DOUBTFUL, DOUBTFUL, FINDINGS[0].threshold * 0.9], "refer"),
        ([0.9, 1e-6, 1e-6], "refer"),  # a confident frame is not outvoted
    ],
)
def test_frames_are_fused(frames, decision):
    logits = [{"detector": np.array(_dr(probability))} for probability in frames]
    assert decide(MANIFEST.rules, logits, _judge(GOOD, _dr(0.5)).quality).decision == decision


@pytest.mark.filterwarnings("ignore:invalid value")
@settings(max_examples=300)
@example(GOOD, 0, -20.0, 512)
@given(st.tuples(LOGIT, LOGIT, LOGIT), st.integers(0, 7), LOGIT, st.integers(200, 320))
def test_no_referral_exactly_when_everything_is_proven_well(gate, index, logit, diameter):
    def probability(value):
        return 1 / (1 + np.exp(-value))

    proven = (
        all(probability(v) >= o.threshold for v, o in zip(gate, MANIFEST.gate.outputs, strict=True))
        and probability(logit) < FINDINGS[index].threshold
        and diameter >= MANIFEST.min_fundus_px
    )
    verdict = _judge(gate, np.where(np.arange(8) == index, logit, -20), diameter)
    assert (verdict.decision == "no_referral") == proven
