"""Faults of the device, in any order."""

import math
import time
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eyedge import Screener
from eyedge.capture import Captured, Frame
from eyedge.capture.tracker import Policy, Tracker
from eyedge.clinic.record.outcome import of_eye
from eyedge.evaluation.artefacts import blur
from eyedge.runtime.cpu import CpuRunner

FAULTS = [None, None, None, MemoryError, RuntimeError, math.nan, math.inf, -math.inf, "short"]


@contextmanager
def failing(fault, times=math.inf):
    """The back end raises `fault`, or gives it as every output of its last network."""
    run, left = CpuRunner._run, [times]

    def faulty(runner, crop, chosen):
        *others, outputs = run(runner, crop, chosen)
        left[0] -= 1
        if fault is None or left[0] < 0:
            return [*others, outputs]
        if isinstance(fault, type):
            raise fault("out of memory")
        spoilt = [o[:, :1] if fault == "short" else np.full_like(o, fault) for o in outputs]
        return [*others, spoilt]

    with patch.object(CpuRunner, "_run", faulty):
        yield


def test_a_passing_fault_costs_no_result(healthy, caplog):
    with Screener(backend="onnxruntime", precision="fp32") as screener:
        wanted, first = screener.screen(healthy), screener.runner
        with failing(RuntimeError, times=1):
            assert screener.screen(healthy) == wanted
        assert screener.runner is not first
    assert "out of memory" in caplog.text


def test_a_lasting_fault_is_an_error_until_it_has_passed(healthy, monkeypatch):
    with Screener(backend="onnxruntime", precision="fp32") as screener:
        with failing(MemoryError):
            assert "out of memory" in screener.screen(healthy).error
        later = time.monotonic() + 6
        monkeypatch.setattr(time, "monotonic", lambda: later)
        assert screener.screen(healthy).decision == "no_referral"


@pytest.fixture(scope="module")
def stubborn():
    """One that keeps its runner, so that every fault reaches the rules."""
    with Screener() as screener, patch.object(screener._serving, "_replace", lambda *_: False):
        yield screener


@pytest.fixture(scope="module")
def views(healthy, diseased):
    return {
        "healthy": healthy,
        "diseased": diseased,
        "blurred": blur(healthy, 5),
        "grey": healthy[..., [1, 1, 1]].copy(),
        "black": healthy * 0,
    }


_STEPS = st.lists(
    st.tuples(
        st.sampled_from(["healthy"] * 4 + ["diseased", "blurred", "grey", "black"]),
        st.sampled_from(FAULTS),
        st.integers(0, 2),
        st.booleans(),
    ),
    min_size=1,
    max_size=8,
)


def _assert_proven(result):
    assert (result.quality.gradable, result.error, len(result.findings)) == (True, None, 8)
    assert all(0 < each.probability < each.threshold for each in result.findings.values())


@settings(max_examples=25)
@given(_STEPS)
def test_no_faults_clear_a_photograph_or_a_visits_eye_unproven(stubborn, views, steps):
    results, sound = {}, False
    for number, (view, fault, _, _) in enumerate(steps, 1):
        with failing(fault):
            results[number] = result = stubborn.screen(views[view])
        assert (result.decision == "no_referral") == ((view, fault) == ("healthy", None))
        sound |= result.decision == "no_referral"
        if (eye := of_eye(results, more_to_come=True)).state == "no_referral":
            assert sound
            _assert_proven(results[eye.best_capture])


@settings(max_examples=25)
@given(_STEPS)
def test_no_faults_clear_a_live_eye_unproven(stubborn, views, steps):
    """A fault may begin at the gate, or only once the detectors run."""
    tracker, events = Tracker(stubborn, Policy(steady=0.3, keep=2)), []
    for number, (view, fault, spared, triggered) in enumerate(steps):
        frame = Frame(id=number, seconds=0.2 * number, pixels=views[view])
        gate = stubborn.gate(frame.pixels)
        with failing(fault), patch.object(stubborn, "gate", wraps=stubborn.gate) as gating:
            gating.side_effect = (lambda _, gate=gate: gate) if spared else None
            events += tracker.frame(frame, 0, triggered)
    for captured in (e for e in (*events, *tracker.finish()) if isinstance(e, Captured)):
        if captured.result.decision == "no_referral":
            _assert_proven(captured.result)
            assert {steps[frame.id][:2] for frame, _ in captured.chosen} == {("healthy", None)}
