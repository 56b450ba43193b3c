import json

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from eyedge.export.golden import paint_lesions
from eyedge.imaging import SAMPLE, load_view

CENTRE, RADIUS = np.array([113, 317]), 48  # in the sample at 700 px


@settings(max_examples=25)
@given(
    st.floats(-20, 20), st.booleans(), st.floats(0.5, 1.1), st.integers(0, 2), st.integers(0, 90)
)
def test_the_disc_is_found_in_either_eye_among_exudates(healthy, turn, mirror, gain, severity, pad):
    moved = cv2.getRotationMatrix2D((349.5, 349.5), turn, 1)
    eye = cv2.warpAffine(
        paint_lesions(healthy, 1, severity) if severity else healthy, moved, (700, 700)
    )
    x, y = moved @ [*CENTRE, 1]
    eye, x = (eye[:, ::-1], 699 - x) if mirror else (eye, x)
    view = load_view(np.pad(cv2.convertScaleAbs(eye, alpha=gain), [(0, 0), (pad, 0), (0, 0)]), 512)
    disc = view.placed(view.disc)
    assert np.hypot(disc.x - x - pad, disc.y - y) < RADIUS / 2


def test_a_fundus_with_no_disc_has_none(healthy):
    assert load_view(healthy[100:600, 250:], 512).disc is None
    assert load_view(np.full((300, 300, 3), (190, 90, 45), np.uint8), 512).disc is None


def test_the_command_gives_the_disc_in_the_files_own_pixels(cli, tmp_path, save, healthy):
    files = SAMPLE, save(healthy * 0, "dark.png")
    lines = cli("screen", *files, "--discs", tmp_path / "discs", "--format", "jsonl")[
        1
    ].splitlines()
    disc, none = (json.loads(line)["disc"] for line in lines)
    assert [disc["x"], disc["y"]] == pytest.approx(CENTRE * 1411 / 700, abs=RADIUS)
    crop = np.asarray(Image.open(disc["file"]))
    assert crop[len(crop) // 2].mean() > crop[0].mean()
    assert none is None
