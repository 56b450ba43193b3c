"""Every measurement against its closed form, from a user's masks."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from eyedge import Given
from tests.edge.oct.conftest import (
    BM,
    GAMMA,
    RNFL,
    VESSEL,
    Phantom,
    grid,
    mean_of,
    save_pictures,
    save_star,
)

# Written out again from their definitions, in degrees from temporal through superior.
PARTS = {
    "quadrants": {"T": (315, 45), "S": (45, 135), "N": (135, 225), "I": (225, 315)},
    "sectors": {
        "T": (310, 40),
        "TS": (40, 80),
        "NS": (80, 120),
        "N": (120, 230),
        "NI": (230, 270),
        "TI": (270, 310),
    },
    "hours": {"12": (75, 105), "3": (165, 195), "6": (255, 285), "7": (285, 315), "9": (345, 15)},
}
SKEWED = Phantom(centre=(0.35, -0.25), tilt=(0.08, -0.05), atrophy=0.25)


def _assert_profile(profile, function):
    assert profile.mean == pytest.approx(mean_of(function, 0, 360), rel=0.01)
    for kind, parts in PARTS.items():
        for name, bounds in parts.items():
            wanted = pytest.approx(mean_of(function, *bounds), rel=0.02)
            assert getattr(profile, kind)[name] == wanted, (kind, name)


def _volume(analyser, folder, phantom, count, columns, rows, depth):
    masks = save_pictures(
        folder / "v", [phantom.mask(p, rows, depth) for p in grid(count, columns)]
    )
    scale = {"across_um": 6000 / columns, "between_um": 6000 / count, "depth_um": 1000 * depth}
    stated = Given(eye=phantom.eye, pattern="raster", **scale)
    return analyser.analyse(masks, stated, masks=masks, legend="oct-onh")[0].result


def _circle(analyser, folder, mask, eye="right"):
    Image.fromarray(mask).save(file := folder / "circle.png")
    stated = Given(eye=eye, pattern="circle", depth_um=4, across_um=11_000 / mask.shape[1])
    return analyser.analyse(file, stated, masks=file, legend="oct-onh")[0].result


def _flat(thickness):
    rows = np.arange(200)[:, None]
    return (RNFL * ((rows >= 40) & (rows < 40 + thickness)) + BM * (rows == 150)).astype(np.uint8)


@pytest.mark.parametrize(
    ("phantom", "shape"),
    [
        (replace(SKEWED, eye="right"), (200, 200, 1024, 2 / 1024)),  # as a Cirrus's
        (replace(SKEWED, eye="left", tilt=(-0.04, 0.09)), (128, 512, 720, 0.0026)),  # a Topcon's
    ],
)
def test_a_tilted_off_centre_volume(analyser, tmp_path, phantom, shape):
    result = _volume(analyser, tmp_path, phantom, *shape)
    assert (result.layers, result.patterns, result.unmeasured) == ("masks", ["raster"], {})
    assert [each.diameter_mm for each in result.circles_um] == [3.4, 3.5, 4.1]
    assert result.cprnfl_um == result.circles_um[0]
    for profile in result.circles_um:
        _assert_profile(profile, phantom.rnfl)
    _assert_profile(result.mrw_um, phantom.rim)
    depth = 1000 * phantom.lamina / np.hypot(1, np.hypot(*phantom.tilt))
    for got, wanted in [
        (result.bmo_area_mm2, np.pi * 0.9**2),
        (result.bmo_pixel_area_mm2, np.pi * 0.9**2),
        (result.cup_volume_mm3, np.pi * phantom.cup**3 * phantom.slope / 3),
        (result.lamina_depth_um, {"mean": depth, "median": depth}),
        (result.atrophy_mm2, {"alpha": 0, "beta": np.pi * (1.15**2 - 0.9**2), "gamma": 0}),
        (list(result.rings_um.values()), [110] * 4),
    ]:
        assert got == pytest.approx(wanted, rel=0.02)


def test_an_oval_opening_in_a_volume_that_the_circle_leaves(analyser, tmp_path):
    phantom = Phantom(centre=(1.4, 1.4), axes=(0.7, 1.05))
    result = _volume(analyser, tmp_path, phantom, 64, 128, 300, 0.006)
    assert result.bmo_area_mm2 == pytest.approx(np.pi * 0.7 * 1.05, rel=0.02)
    assert (result.cprnfl_um, result.rings_um["2-2.2"]) == (None, None)
    assert "leaves the volume" in result.unmeasured["cprnfl_um"]


def test_a_volume_with_no_disc_in_it_gives_no_figures(analyser, tmp_path):
    result = _volume(analyser, tmp_path, Phantom(centre=(4, 0)), 64, 64, 300, 0.006)
    assert (result.cprnfl_um, result.mrw_um, result.cup_volume_mm3) == (None,) * 3
    assert "no opening" in result.unmeasured["bmo_area_mm2"]


@pytest.mark.parametrize("eye", ["right", "left"])
def test_radial_and_circle_scans(analyser, tmp_path, eye):
    def measured(phantom, name):
        star = save_star(tmp_path / name, lambda path, _: phantom.mask(path, 496, 0.00387))
        stated = Given(eye=eye, depth_um=3.87, localiser_um=10)
        return analyser.analyse(star, stated, masks=star, legend="oct-onh")[0].result

    result = measured(phantom := Phantom(eye, tilt=(0.1, 0.06)), "tilted")
    assert (result.patterns, result.cprnfl_um.diameter_mm) == (["circle", "radial"], 3.5)
    _assert_profile(result.cprnfl_um, phantom.rnfl)
    _assert_profile(result.mrw_um, phantom.rim)
    assert result.unmeasured.keys() == {"cup_volume_mm3", "lamina_depth_um", "atrophy_mm2"}
    oval = measured(Phantom(eye, centre=(0.15, -0.1), axes=(0.75, 1)), "oval")
    assert oval.bmo_area_mm2 == pytest.approx(np.pi * 0.75, rel=0.02)


def test_an_rnfl_that_is_gone_counts_as_nothing_and_a_gap_does_not(analyser, tmp_path):
    mask = _flat(np.full(360, 25))
    mask[:100, 225:315] = 0  # the membrane is still seen below
    mask[:, 80:120] = 0
    result = _circle(analyser, tmp_path, mask).cprnfl_um
    assert result.mean == pytest.approx(75, abs=0.5)
    assert (result.quadrants["I"], result.sectors["NS"]) == (pytest.approx(0, abs=1), None)
    mask[:, :80] = 0
    assert _circle(analyser, tmp_path, mask).cprnfl_um is None


def test_a_retina_that_is_cut_off_by_the_top_of_the_scan_is_not_thin(analyser, tmp_path):
    assert _circle(analyser, tmp_path, _flat(np.full(360, 25))[50:]).cprnfl_um is None


def test_holes_and_vessels_within_the_rnfl_are_part_of_it(analyser, tmp_path):
    mask = _flat(np.full(360, 25))
    mask[45:55, 10:100] = 0
    mask[45:60, 120:200] = VESSEL
    mask[90:110, 220:300] = VESSEL  # well below it
    mask[149, 300:] = GAMMA
    assert _circle(analyser, tmp_path, mask).cprnfl_um.mean == 100


@settings(max_examples=15)
@given(st.lists(st.integers(0, 80), min_size=8, max_size=8), st.sampled_from(["right", "left"]))
def test_the_parts_of_a_circle_add_up_to_its_mean(analyser, tmp_path_factory, steps, eye):
    folder = tmp_path_factory.mktemp("circle")
    found = _circle(analyser, folder, _flat(np.repeat(steps, 45)), eye).cprnfl_um
    weighted = np.average(list(found.sectors.values()), weights=[90, 40, 40, 110, 40, 40])
    means = [np.mean(list(parts.values())) for parts in (found.quadrants, found.hours)]
    assert [found.mean, weighted, *means] == pytest.approx([4 * np.mean(steps)] * 4, abs=0.11)
    assert found.quadrants["S"] == pytest.approx(4 * np.mean(steps[1:3]), abs=3.6)
