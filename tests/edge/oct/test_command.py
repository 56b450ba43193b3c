"""`eyedge oct`, with the bundled network on drawn scans."""

import csv
import io
import json
import shutil
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image

from eyedge import Given, OctAnalyser
from eyedge.errors import BackendError
from eyedge.export.drawn_scans import draw_scan
from eyedge.pack import BUNDLED, BUNDLED_OCT, PRECISIONS
from eyedge.runtime.cpu import CpuRunner
from eyedge.screening.oct_result import result_in
from tests.edge.oct import files
from tests.edge.oct.conftest import save_pictures, save_star

CIRCLE = Given(eye="right", pattern="circle", depth_um=3.87, across_um=28.6)
SCALE = ["--eye", "right", "--depth-um", "3.87"]


def circle_file(microns=100, **header):
    scan, mask = draw_scan(microns, 5)
    return files.vol([(scan, (3.8, 4), (5.55, 4), files.boundaries_of(mask))], **header)


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_network_measures_thin_and_thick_on_every_back_end(save, backend, precision):
    pytest.importorskip(backend)
    with OctAnalyser(None, backend, precision) as analyser:
        for microns in (45, 80, 120):
            result = analyser.analyse(save(draw_scan(microns, 3)[0], "a.png"), CIRCLE)[0].result
            assert result.cprnfl_um.mean == pytest.approx(microns, abs=10)
    assert (result.layers, result.backend, result.precision) == ("network", backend, precision)
    assert (result.decision, result.findings) == (None, {})


def test_a_back_end_that_has_died_is_opened_again(save):
    file, segment, runners = save(draw_scan(80, 3)[0], "a.png"), CpuRunner._segment, []

    def first_is_dead(runner, tensor):
        runners.append(runner)
        if runner is runners[0]:
            raise MemoryError
        return segment(runner, tensor)

    with OctAnalyser(None, "onnxruntime", "fp32") as analyser:
        wanted = analyser.analyse(file, CIRCLE)[0].result
        with patch.object(CpuRunner, "_segment", first_is_dead):
            assert analyser.analyse(file, CIRCLE)[0].result == wanted


def test_what_is_no_retina_gets_no_thickness(analyser, save, healthy):
    noise = np.random.default_rng(0).integers(256, size=(496, 384), dtype=np.uint8)
    for pixels in (noise, noise // 8, noise * 0, healthy[..., 1], draw_scan(100, 0)[0][::-1]):
        stated = Given(
            eye="right", pattern="circle", depth_um=3.87, across_um=11_000 / pixels.shape[1]
        )
        result = analyser.analyse(save(pixels, "a.png"), stated)[0].result
        assert (result.error, result.cprnfl_um) == (None, None)


def test_an_examination_is_drawn_and_its_masks_give_the_same_figures_again(cli, tmp_path):
    star = save_star(tmp_path / "eye", lambda _, circle: draw_scan(95, 1, not circle)[0], 384)
    words = ["oct", star, *SCALE, "--localiser-um", "10", "--format", "jsonl"]
    status, out, _ = cli(*words, "--out", tmp_path / "out")
    found = json.loads(out)
    assert (status, found["scans"], found["patterns"]) == (0, 27, ["circle", "radial"])
    assert found["cprnfl_um"]["global"] == pytest.approx(95, abs=10)
    assert found["bmo_area_mm2"] == pytest.approx(np.pi * (0.19 * 4.5) ** 2, rel=0.15)
    assert Image.open(found["chart"]).size == (1200, 710)
    with open(found["chart"], "rb") as chart:  # noqa: PTH123
        carried = result_in(chart.read())
    assert (carried.to_dict()["mrw_um"], carried.file) == (found["mrw_um"], "")
    again = json.loads(cli(*words, "--masks", found["masks"])[1])
    assert (again["layers"], again["pack"]) == ("masks", None)
    assert (again["cprnfl_um"], again["mrw_um"]) == (found["cprnfl_um"], found["mrw_um"])


def test_a_volume_gets_a_thickness_map(cli, tmp_path):
    scans = [draw_scan(90, 1, radial=20 <= n < 32)[0][:, ::3] for n in range(52)]
    words = ["--pattern", "raster", "--across-um", "46", "--between-um", "115", "--format", "jsonl"]
    folder = save_pictures(tmp_path / "cube", scans)
    found = json.loads(cli("oct", folder, *SCALE, *words, "--out", tmp_path / "out")[1])
    assert np.loadtxt(found["thickness_map"], delimiter=",").shape == (52, 128)
    assert found["cup_volume_mm3"] > 0
    assert found["unmeasured"]["lamina_depth_um"] == "the layers include no lamina cribrosa"


def test_every_file_under_a_folder_has_one_row_and_text_stays_text(cli, tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "a.vol").write_bytes(circle_file(patient="=1+1"))
    (tmp_path / "b/\x1b[2J.vol").write_bytes(b"short")
    (tmp_path / "b/._a.vol").write_bytes(b"hidden")
    status, out, _ = cli("oct", tmp_path, tmp_path / "absent.vol", "--format", "csv")
    good, bad, absent = csv.DictReader(io.StringIO(out))
    assert (status, good["patient_id"], good["layers"]) == (1, "'=1+1", "device")
    assert float(good["cprnfl_um_global"]) == pytest.approx(100, abs=0.5)
    assert float(good["cprnfl_um_hours_12"]) > float(good["cprnfl_um_sectors_T"])
    assert ("cut short" in bad["error"], "No such file" in absent["error"]) == (True, True)
    table = cli("oct", tmp_path)[1]
    assert "right eye, 1 B-scan (circle), layers from the device" in table
    assert "\x1b" not in table + out


def test_the_source_of_the_layers_can_be_chosen(cli, tmp_path, save):
    (file := tmp_path / "a.vol").write_bytes(circle_file())
    assert "layers from eyedge-oct" in cli("oct", file, "--layers", "network")[1]
    words = [save(draw_scan(90, 0)[0], "a.png"), *SCALE, "--pattern", "circle", "--across-um", "28"]
    assert "has no RNFL boundaries" in cli("oct", *words, "--layers", "device")[1]
    assert "must be above 0" in cli("oct", *words, "--across-um=-28")[2]
    mask = save(np.full((496, 384), 77, np.uint8), "mask.png")
    assert "give --legend" in cli("oct", *words, "--masks", mask)[1]
    assert "the value 77" in cli("oct", *words, "--masks", mask, "--legend", "oct-onh")[1]


def test_each_kind_of_pack_is_refused_for_the_other_kind_of_image(cli):
    assert "is a pack for fundus photographs" in cli("oct", "a.vol", "--pack", BUNDLED)[2]
    assert "is a pack for OCT" in cli("screen", "a.jpg", "--pack", BUNDLED_OCT)[2]
    assert "| RNFL " in cli("inspect", BUNDLED_OCT)[1]
    assert "segmenter.int8-cpu.onnx" in cli("build", "--pack", BUNDLED_OCT)[1]


def test_a_segmenter_that_strays_from_its_golden_masks_does_not_serve(tmp_path, save):
    folder = shutil.copytree(BUNDLED_OCT, tmp_path / "pack")
    manifest = json.loads((folder / "manifest.json").read_text())
    first, second = manifest["golden"][:2]
    first["mask"] = second["mask"]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(BackendError, match="failed the golden check"):
        OctAnalyser(folder, "onnxruntime").analyse(save(draw_scan(90, 0)[0], "a.png"), CIRCLE)
