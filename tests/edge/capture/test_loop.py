"""The real loop and the real networks, on simulated frames."""

import gc
import weakref
from itertools import pairwise

import numpy as np
import pytest
import skimage.data
from hypothesis import given, settings
from hypothesis import strategies as st

from eyedge import Live, Screener
from eyedge.capture import Cleared, Ended, Seen
from eyedge.capture.cameras import Replay
from eyedge.capture.simulator import handheld_clip
from tests.edge.capture.conftest import SIZE, away, decisions, results


def _causes(events):
    return [event.cause for event in events if isinstance(event, Cleared)]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("eye", "decision"), [("healthy", "no_referral"), ("diseased", "refer")])
def test_a_handheld_clip_gets_one_result_before_the_camera_is_lowered(
    play, eyes, eye, decision, seed
):
    events = play(handheld_clip(eyes[eye], seed, SIZE, 5))
    (captured,) = results(events)
    assert captured.result.decision == decision
    assert captured.frame.seconds < 4.5
    ids = sorted(chosen.frame.id for chosen in captured.chosen)
    assert len(ids) > 1
    assert all(later - earlier >= 3 for earlier, later in pairwise(ids))
    assert events[events.index(captured) + 1].frame is captured.frame
    assert events[-1] == Ended(frames=150, dropped=0, results=1)


def test_the_detectors_run_only_on_frames_worth_it(play, hold, screener, monkeypatch):
    examined, examine = [], screener.examine
    monkeypatch.setattr(screener, "examine", lambda frame: examined.append(1) or examine(frame))
    events = play([*away(1), *hold("healthy", 1, defocus=4), *hold("healthy", 3)])
    assert decisions(events) == ["no_referral"]
    assert len(examined) <= 8


def test_a_glimpse_is_not_captured(play, hold):
    assert not results(play([*away(0.5), *hold("healthy", 0.2), *away(1.5)]))


def test_a_blink_keeps_the_result_and_a_lost_view_clears_it(play, hold):
    look, blink = hold("healthy", 1), hold("healthy", 0.3, eyelid=1)
    events = play([*look, *blink, *look, *away(1), *look])
    assert (decisions(events), _causes(events)) == (["no_referral"] * 2, ["lost_view"])


def test_a_cut_to_another_eye_starts_afresh(play, hold):
    events = play([*hold("healthy", 1), *hold("diseased", 1)])
    assert (decisions(events), _causes(events)) == (["no_referral", "refer"], ["new_eye"])


def test_a_result_does_not_stay_up_over_a_view_too_poor_to_recognise(play, hold):
    events = play([*hold("healthy", 1), *hold("diseased", 4, defocus=4)])
    assert decisions(events)[0] == "no_referral"
    assert _causes(events) == ["lost_view"]
    assert decisions(events)[1:] in (["retake"], ["refer"])


@settings(max_examples=10)
@given(st.lists(st.tuples(st.sampled_from("hdbn"), st.integers(1, 25)), min_size=2, max_size=6))
def test_two_eyes_are_never_fused_and_only_a_good_healthy_frame_clears(play, hold, scenes):
    kinds = {
        "h": hold("healthy", 1),
        "d": hold("diseased", 1),
        "b": hold("healthy", 1, defocus=4),
        "n": away(1),
    }
    script = [kind for kind, length in scenes for _ in range(length)]
    for captured in results(play([kinds[kind][n % 30] for n, kind in enumerate(script)])):
        (kind,) = {script[chosen.frame.id] for chosen in captured.chosen}
        assert (captured.result.decision == "no_referral") == (kind == "h")


def test_an_eye_that_stays_ungradable_is_referred_and_a_good_view_still_counts(play, hold):
    events = play([*hold("healthy", 6, defocus=4), *hold("healthy", 1)], patience=1.5)
    assert [(e.result.decision, e.attempt, e.out_of_retakes) for e in results(events)] == [
        ("retake", 1, False),
        ("retake", 2, False),
        ("refer", 3, True),
        ("no_referral", 1, False),
    ]
    assert results(events)[0].result.quality.reasons[0] == "out_of_focus"


def test_lowering_the_camera_on_a_poor_view_uses_a_retake(play, hold):
    tries = [*hold("healthy", 1.2, defocus=4), *away(1)] * 2
    assert decisions(play(tries, attempts=2)) == ["retake", "refer"]
    assert decisions(play(tries, {65: Live.next_eye}, attempts=2)) == ["retake", "retake"]


def test_a_confident_finding_in_a_poor_view_refers(play, hold):
    (captured,) = results(play(hold("diseased", 1.5, centre=(60, 300))))
    assert (captured.result.decision, captured.result.quality.gradable) == ("refer", False)
    assert not captured.out_of_retakes


def test_what_is_no_retina_never_gets_a_verdict(play):
    cat = skimage.data.chelsea()
    frames = [np.roll(cat, n, axis=1) for n in range(150)]
    events = play(frames, dict.fromkeys(range(5, 120, 30), Live.trigger), patience=1)
    assert decisions(events) == ["retake"] * 4
    assert not any(captured.result.findings for captured in results(events))
    assert {event.state for event in events if isinstance(event, Seen)} == {"searching"}


def test_a_trigger_takes_only_frames_that_come_after_it(play, hold):
    frames = [*hold("healthy", 2), *hold("healthy", 1, defocus=4)]
    assert not results(play(frames, auto=False))
    (early,) = results(play(frames, {10: Live.trigger}, auto=False))
    assert early.result.decision == "no_referral"
    assert all(10 < chosen.frame.id < 30 for chosen in early.chosen)
    assert decisions(play(frames, {62: Live.trigger}, auto=False)) == ["retake"]


def test_blur_in_a_moving_field_is_called_motion(play, hold):
    frames = [np.roll(f, 20 * n, axis=1) for n, f in enumerate(hold("healthy", 0.2, defocus=3))]
    assert [event.advice for event in play(frames) if isinstance(event, Seen)][1:] == [
        "Motion: hold the camera still"
    ] * 5


def test_a_back_end_that_fails_clears_the_result_and_says_so_once(hold):
    events = []
    with (
        Screener() as screener,
        Live(Replay(lambda: hold("healthy", 2)), screener, fast=True) as live,
    ):
        for event in live:
            events.append(event)
            if isinstance(event, Seen) and event.state == "captured":
                screener.close()
    assert (decisions(events), _causes(events)) == (["no_referral", "error"], ["error"])


def test_the_loop_holds_only_a_few_frames(screener, hold):
    alive = []

    def frames():
        for frame in [*hold("healthy", 1), *hold("diseased", 2, defocus=4), *away(1)] * 2:
            alive.append(weakref.ref(copy := frame.copy()))
            yield copy

    with Live(Replay(frames), screener, fast=True) as live:
        for count, _ in enumerate(live):
            if count % 50 == 0:
                gc.collect()
                assert sum(frame() is not None for frame in alive) < 14
