"""Finding the fundus in a frame, and saying what is wrong with it."""

import cv2
import numpy as np
import pytest
import skimage.data

from eyedge.capture.simulator import Shot, render
from eyedge.evaluation.artefacts import blur, smear
from eyedge.export.golden import paint_lesions
from eyedge.imaging import crop_fundus


def _spot(eye, colour, radius):
    cover = cv2.circle(np.zeros(eye.shape[:2], np.float32), (390, 330), radius, 1, -1)
    cover = cv2.blur(cover, (61, 61))[..., None] * (eye.max(axis=2, keepdims=True) > 10)
    return (eye * (1 - cover) + colour * cover).astype(np.uint8)


@pytest.mark.parametrize(
    ("reason", "fault"),
    [
        ("out_of_focus", lambda eye: blur(eye, 1.5)),
        ("out_of_focus", lambda eye: blur(eye, 8)),
        ("motion", lambda eye: smear(eye, 25, 0.5)),
        ("hazy", lambda eye: (eye // 8 + np.uint8([190, 100, 80])) * (eye[..., :1] > 10)),
        ("too_dark", lambda eye: eye // 10),
        ("too_bright", lambda eye: cv2.convertScaleAbs(eye, alpha=3.5)),
        ("glare", lambda eye: _spot(eye, 255, 200)),
        ("shadow", lambda eye: _spot(eye, 8, 230)),
        ("off_centre", lambda eye: np.pad(eye[:, 260:], ((0, 0), (0, 500), (0, 0)))),
        ("infrared", lambda eye: eye[..., [0, 0, 0]]),
        ("infrared", lambda eye: (eye[..., [1]] * (1.2, 0.9, 1.3)).clip(0, 255).astype(np.uint8)),
        ("too_small", lambda eye: np.pad(eye[::4, ::4], ((400, 145), (900, 205), (0, 0)))),
    ],
)
def test_each_fault_has_its_own_reason(screener, healthy, reason, fault):
    frame = fault(healthy)
    result = screener.screen(frame)
    assert (result.decision, result.quality.reasons[0]) == ("retake", reason)
    assert screener.gate(frame)[0].reasons == result.quality.reasons


@pytest.mark.parametrize("sigma", [0.5, 0.75, 1, 1.5, 2, 3, 5])
def test_blur_closes_the_gate_before_it_hides_lesions(screener, diseased, sigma):
    assert screener.screen(blur(diseased, sigma)).decision != "no_referral"


@pytest.mark.parametrize("side", [400, 1000, 2400])
def test_resolution_does_not_change_the_score(screener, healthy, side):
    method = cv2.INTER_AREA if side < 700 else cv2.INTER_CUBIC
    quality, _ = screener.gate(cv2.resize(healthy, (side, side), interpolation=method))
    assert quality.gradable
    assert quality.score == pytest.approx(screener.screen(healthy).quality.score, abs=0.02)


def test_an_eye_full_of_lesions_is_still_an_eye(screener, healthy):
    assert screener.screen(paint_lesions(healthy, severity=2.5)).decision == "refer"


def _in_a_room(frame):
    room = cv2.resize(skimage.data.coffee(), (1280, 720))
    return cv2.copyTo(
        frame, cv2.circle(np.zeros((720, 1280), np.uint8), (860, 330), 290, 1, -1), room
    )


@pytest.mark.parametrize(
    ("rim", "clutter"),
    [
        (0, lambda frame: frame),
        (70, lambda frame: frame),
        (200, lambda frame: frame),
        (25, _in_a_room),
        (0, lambda frame: cv2.line(frame, (200, 700), (690, 470), (255, 255, 255), 60)),
        (0, lambda frame: cv2.putText(frame, "OD 42", (590, 110), 0, 1.2, (255, 255, 255), 3)),
    ],
    ids=["plain", "dark rim", "bright rim", "lit room", "streak of glare", "text"],
)
def test_the_fundus_is_found_through_a_phone_adapter(screener, healthy, rim, clutter):
    shot = Shot(centre=(860, 330), diameter=480, rim=rim, noise=2)
    frame = clutter(render(crop_fundus(healthy), shot, (1280, 720), np.random.default_rng(0)))
    examination = screener.examine(frame)
    assert examination.view.box == pytest.approx((620, 90, 480, 480), abs=14)
    assert examination.view.pixels[:40, :40].max() < 40
    assert examination.result.decision == "no_referral"
