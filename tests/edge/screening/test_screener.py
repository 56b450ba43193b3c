from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import skimage.data
from matplotlib.cbook import get_sample_data
from PIL import Image

from eyedge import Screener
from eyedge.evaluation.artefacts import blur, spoil
from eyedge.imaging import SAMPLE


def test_the_healthy_sample_needs_no_referral(screener):
    result = screener.screen(SAMPLE)
    assert (result.file, result.decision, result.error) == (str(SAMPLE), "no_referral", None)
    assert {"dr", "amd", "glaucoma"} <= result.findings.keys()
    assert "nevus" in result.not_screened


def test_lesions_refer(screener, diseased):
    result = screener.screen(diseased)
    assert result.decision == "refer"
    assert result.findings["dr"].positive


def test_a_file_its_array_and_a_padded_copy_get_the_same_scores(screener, healthy, save):
    wanted = screener.screen(healthy).findings
    assert screener.screen(save(healthy, "eye.png")).findings == wanted
    assert screener.screen(np.pad(healthy, ((9, 200), (500, 31), (0, 0)))).findings == wanted


def test_a_blurred_eye_is_retaken_and_still_has_findings(screener, healthy):
    result = screener.screen(blur(healthy, 5))
    assert (result.decision, result.quality.reasons) == ("retake", ["out_of_focus", "poor_quality"])
    assert len(result.findings) == 8


@pytest.mark.parametrize("seed", range(20))
def test_a_spoiled_eye_is_never_called_healthy(screener, healthy, seed):
    assert not screener.screen(spoil(healthy, np.random.default_rng(seed))).quality.gradable


def _disc(pixels):
    field = cv2.circle(np.zeros((512, 512, 1), np.uint8), (256, 256), 255, (1,), -1)
    return cv2.resize(pixels, (512, 512)) * field


@pytest.mark.parametrize("shape", [lambda pixels: pixels, _disc], ids=["whole", "disc"])
@pytest.mark.parametrize(
    "picture",
    [
        skimage.data.chelsea,
        skimage.data.coffee,
        skimage.data.rocket,
        lambda: np.asarray(Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False))),
        lambda: skimage.data.chelsea()[70:160, 125:215],
        lambda: (skimage.data.moon()[..., None] * (2, 0.9, 0.35)).clip(0, 255).astype(np.uint8),
        lambda: np.zeros((480, 640, 3), np.uint8),
        lambda: np.full((480, 640, 3), 255, np.uint8),
        lambda: np.full((480, 640, 3), (200, 90, 40), np.uint8),
        lambda: np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8),
    ],
    ids=[
        "cat",
        "coffee",
        "rocket",
        "face",
        "outer eye",
        "orange moon",
        "black",
        "white",
        "orange",
        "noise",
    ],
)
def test_what_is_no_retina_gets_no_verdict(screener, picture, shape):
    result = screener.screen(shape(picture()))
    assert (result.decision, result.quality.gradable) == ("retake", False)


@pytest.mark.parametrize("channels", [[2, 1, 0], [1, 1, 1]], ids=["bgr", "grey"])
def test_the_wrong_colours_are_ungradable(screener, healthy, channels):
    assert not screener.screen(healthy[..., channels]).quality.gradable


def test_a_thumbnail_is_too_small(screener, healthy):
    result = screener.screen(cv2.resize(healthy, (200, 200), interpolation=cv2.INTER_AREA))
    assert (result.decision, result.quality.reasons[0]) == ("retake", "too_small")


@pytest.mark.parametrize(
    "array",
    [np.zeros((9, 9, 3)), np.zeros((9, 9), np.uint8), np.zeros((0, 9, 3), np.uint8)],
)
def test_a_wrong_array_is_an_error(screener, array):
    result = screener.screen(array)
    assert (result.decision, result.findings) == ("error", {})
    assert result.error.startswith("array: ")


def test_many_come_back_in_order_around_a_failure(screener, healthy, diseased, save):
    files = [save(healthy, "a.png"), "missing.png", save(diseased, "b.png")] * 4
    decisions = [result.decision for result in screener.screen_many(files)]
    assert decisions == ["no_referral", "error", "refer"] * 4


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_in_bulk_the_results_are_the_same(backend, healthy, diseased, save, monkeypatch):
    pytest.importorskip(backend)
    monkeypatch.setattr("eyedge.runtime.select.usable_cores", lambda: 3)
    files = [save(healthy, "a.png"), "missing.png", save(diseased, "b.png")] * 3
    with Screener(backend=backend) as single, Screener(backend=backend, bulk=True) as bulk:
        assert list(bulk.screen_many(files)) == list(map(single.screen, files[:3])) * 3


@pytest.mark.parametrize("bulk", [False, True])
def test_a_camera_may_reuse_its_buffer(bulk, healthy, diseased):
    def frames():
        buffer = np.empty((512, 512, 3), np.uint8)
        buffer[:] = np.pad(diseased, ((35, 36), (0, 0), (0, 0)))
        yield buffer
        buffer[:] = cv2.resize(healthy, (512, 512), interpolation=cv2.INTER_AREA)
        yield buffer

    with Screener(bulk=bulk) as screener:
        assert [r.decision for r in screener.screen_many(frames())] == ["refer", "no_referral"]


def test_threads_never_get_each_others_results(screener, healthy, diseased):
    wanted = [screener.screen(healthy), screener.screen(diseased)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(screener.screen, [healthy, diseased] * 6)) == wanted * 6


def test_a_closed_screener_gives_an_error(healthy):
    with Screener() as screener:
        pass
    assert "has been closed" in screener.screen(healthy).error


def test_a_result_names_its_file_as_it_was_given(screener, save, healthy, tmp_path):
    save(healthy, "a.bmp")
    names = [f"{tmp_path}/./a.bmp", f"{tmp_path}//absent.bmp"]
    assert [result.file for result in screener.screen_many(names)] == names
