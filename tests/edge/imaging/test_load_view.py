import io
import os

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from eyedge.errors import ImageError
from eyedge.imaging import SAMPLE, Preprocess, crop_fundus, load_view

LEVELS = Preprocess(448, "bilinear", (0, 0, 0), (1 / 255,) * 3)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_exif_orientation_is_applied_once(healthy, save, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = save(healthy[60:-60], f"eye.{suffix}", exif=exif)
    upright = crop_fundus(np.asarray(ImageOps.exif_transpose(Image.open(file))))

    view = load_view(file, 448)

    assert (view.pixels.shape[0] > view.pixels.shape[1]) == (orientation > 4)
    assert np.abs(LEVELS(view.pixels) - LEVELS(upright)).mean() < 1


def test_a_large_jpeg_is_decoded_small_and_looks_the_same(healthy, save):
    large = np.asarray(Image.fromarray(healthy).resize((2800, 2800)))
    view = load_view(save(large, "large.jpg", quality=95), 448)
    assert 448 <= max(view.pixels.shape) < 2 * 448
    assert view.diameter == pytest.approx(2800, rel=0.02)
    assert np.abs(LEVELS(view.pixels) - LEVELS(crop_fundus(large))).mean() < 1.5


def test_a_small_fundus_in_a_large_jpeg_keeps_its_detail(healthy, save):
    frame = np.pad(healthy, ((900, 1400), (2000, 1300), (0, 0)))
    assert max(load_view(save(frame, "far.jpg"), 448).pixels.shape) > 680


@given(st.lists(st.integers(0, 900), min_size=4, max_size=4))
def test_padding_does_not_move_the_crop(healthy, margins):
    padded = np.pad(healthy, (margins[:2], margins[2:], (0, 0)))
    assert np.array_equal(crop_fundus(padded), crop_fundus(healthy))


def test_burnt_in_text_is_left_outside_the_crop(healthy):
    frame = np.pad(healthy, ((0, 0), (300, 300), (0, 0)))
    cv2.putText(frame, "OD 0042", (10, 50), cv2.FONT_HERSHEY_SIMPLEX, 1.5, (255, 255, 255), 3)
    assert crop_fundus(frame).shape == crop_fundus(healthy).shape


def test_a_grey_surround_is_not_taken_for_the_fundus(healthy):
    frame = np.pad(healthy, ((100, 100), (300, 300), (0, 0))).clip(min=30)
    assert crop_fundus(frame).shape[:2] == pytest.approx((695, 695), abs=12)


def test_the_glow_around_a_bright_field_does_not_widen_the_crop(healthy):
    frame = np.pad(healthy, ((100, 100), (300, 300), (0, 0)))
    glow = cv2.circle(np.zeros_like(frame), (690, 450), 420, (16, 9, 4), -1)
    assert crop_fundus(np.maximum(frame, glow)).shape[:2] == pytest.approx((692, 692), abs=4)


def test_what_lies_under_transparency_is_ignored(healthy, save):
    lit = healthy.max(axis=2, keepdims=True) > 10
    rgba = np.dstack([np.where(lit, healthy, 255), lit * 255]).astype(np.uint8)
    assert np.array_equal(load_view(save(rgba, "cut.png"), 448).pixels, crop_fundus(healthy * lit))


@given(st.integers(1, 300), st.integers(1, 300), st.floats(0, 1), st.integers(0, 2**16))
def test_any_frame_gives_a_crop_with_pixels_or_none(height, width, density, seed):
    lit = np.random.default_rng(seed).random((height, width, 1)) < density
    crop = crop_fundus(np.repeat(lit * np.uint8(200), 3, axis=2))
    assert crop is None or crop.size


def _encoded(kind, size=None):
    buffer = io.BytesIO()
    (Image.new("1", size) if size else Image.open(SAMPLE).resize((300, 300))).save(buffer, kind)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "empty"),
        (lambda: b"file,dr\n", "not a JPEG, PNG"),
        (lambda: SAMPLE.read_bytes()[:100_000], "cut short"),
        (lambda: SAMPLE.read_bytes()[:100_000] + b"\xff\xd9", "cut short"),  # would be half grey
        (lambda: _encoded("PNG")[:20_000], "cut short"),
        (lambda: _encoded("PNG", (9000, 9000)), "9000 x 9000 pixels"),
    ],
)
def test_a_bad_file_is_an_error_naming_it_and_the_cause(tmp_path, content, cause):
    (tmp_path / "bad.jpg").write_bytes(content())
    with pytest.raises(ImageError, match=rf"bad\.jpg: .*{cause}"):
        load_view(tmp_path / "bad.jpg", 448)


def test_a_pipe_is_refused_without_waiting_on_it(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    with pytest.raises(ImageError, match="not a regular file"):
        load_view(tmp_path / "pipe.jpg", 448)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "BMP", "WEBP"])
def test_damage_to_a_header_never_escapes_as_another_exception(tmp_path, kind):
    rng, original, refused = np.random.default_rng(0), _encoded(kind), 0
    for _ in range(60):
        damaged = np.frombuffer(original, np.uint8).copy()
        damaged[rng.integers(200, size=4)] = rng.integers(256, size=4)
        damaged.tofile(tmp_path / "eye")
        try:
            load_view(tmp_path / "eye", 448)
        except ImageError:
            refused += 1
    assert refused
