"""The same photograph gets the same result, whatever file it comes in."""

import io
import json
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms
from pydicom import uid

from eyedge.errors import ImageError
from eyedge.imaging import find_images
from eyedge.imaging.decode import MAX_FILE_BYTES, ImageFile
from tests.edge.imaging.formats import HEIC, JPEG, WRITERS, dicom, pillow


def _assert_alike(got, wanted):
    assert (got.error, got.decision) == (None, wanted.decision)
    for name, finding in wanted.findings.items():
        assert got.findings[name].probability == pytest.approx(finding.probability, abs=0.05)


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_result(screener, healthy, diseased, tmp_path, name):
    for pixels in (healthy, diseased):
        (file := tmp_path / name).write_bytes(WRITERS[name](pixels))
        assert find_images(tmp_path) == [file]
        assert np.abs(ImageFile(file).decode(1) - pixels.astype(int)).mean() < 1.5
        _assert_alike(screener.screen(file), screener.screen(pixels))


def test_heic_gives_the_same_result(screener, healthy):
    _assert_alike(screener.screen(HEIC), screener.screen(healthy))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [*WRITERS, HEIC.name])
def test_a_cut_file_is_refused_and_a_damaged_one_read_or_refused(healthy, tmp_path, name):
    small, path = healthy[::8, ::8].copy(), tmp_path / name
    data = HEIC.read_bytes() if name == HEIC.name else WRITERS[name](small)
    for ending in (b"", b"\xff\xd9"):
        with pytest.raises(ImageError, match=name):
            ImageFile(path, data[: len(data) * 3 // 4] + ending).decode(1)
    rng = np.random.default_rng(0)
    for _ in range(15):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(600, size=3)] = rng.integers(256, size=3)
        try:
            assert ImageFile(path, damaged.tobytes()).decode(1).shape[2] == 3
        except ImageError as error:
            assert name in str(error)  # noqa: PT017


def test_a_jpeg_whose_colours_need_its_profile_is_not_plain(healthy):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    writers = JPEG, pillow("JPEG", icc_profile=srgb), WRITERS["profile.jpg"]
    files = (ImageFile(Path("eye.jpg"), write(healthy[::8, ::8])) for write in writers)
    assert [file.is_plain_jpeg for file in files] == [True, True, False]


def test_grey_of_16_bits_is_scaled_and_not_clipped(healthy, save):
    grey = healthy[..., 1]
    assert (ImageFile(save(grey * np.uint16(257), "grey.png")).decode(1)[..., 0] == grey).all()


def test_dicom_gives_its_eye_and_patient(cli, healthy, tmp_path):
    (tmp_path / "IM1").write_bytes(dicom(healthy, ImageLaterality="L", PatientID="007"))
    (tmp_path / "DICOMDIR").write_bytes(dicom(healthy))
    (tmp_path / "README").write_text("no picture")
    line = json.loads(cli("screen", tmp_path, "--format", "jsonl")[1])
    assert (line["decision"], line["eye"], line["patient_id"]) == ("no_referral", "left", "007")


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "REDFREE"]}, "red-free photograph is unsupp"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "FA"]}, "angiogram is unsupported"),
        ({"ImageType": ["DERIVED", "PRIMARY", "MONTAGE", "COLOR"]}, "montage is unsupported"),
        ({"HorizontalFieldOfView": 133}, "ultra-widefield image is unsupported"),
        ({"Modality": "OPT"}, "eyedge oct"),
        ({"NumberOfFrames": 2}, "2 frames"),
        ({"ImageLaterality": "L", "Laterality": "R"}, "also of the left"),
        ({"Rows": 60000, "Columns": 60000}, "60000 x 60000"),
        ({"syntax": uid.DeflatedExplicitVRLittleEndian}, "deflated"),
        ({"syntax": uid.JPEGBaseline8Bit, "content": JPEG(np.ones((9, 9, 3), "B"))[:-9]}, "cut"),
    ],
)
def test_dicom_that_is_no_single_colour_photograph_is_named(
    screener, healthy, tmp_path, attributes, cause
):
    (file := tmp_path / "eye.dcm").write_bytes(dicom(healthy, **attributes))
    result = screener.screen(file)
    assert (result.decision, result.findings) == ("error", {})
    assert result.error.startswith(f"{file}: ")
    assert cause in result.error


def test_both_eyes_in_one_tiff_are_refused_and_a_preview_is_not(screener, healthy, save):
    for other, decision in ((healthy[:, ::-1], "error"), (healthy[::8, ::8], "no_referral")):
        file = save(healthy, "pages.tif", save_all=True, append_images=[Image.fromarray(other)])
        assert screener.screen(file).decision == decision


def test_the_other_eye_is_noticed_behind_a_preview(screener, healthy, save):
    pages = [Image.fromarray(page) for page in (healthy[::8, ::8], healthy[:, ::-1])]
    file = save(healthy, "pages.tif", save_all=True, append_images=pages)
    assert "several pictures" in screener.screen(file).error


def _overlapping(eye):
    pair = np.pad(eye, ((0, 0), (0, eye.shape[1] // 2), (0, 0)))
    return np.maximum(pair, pair[:, ::-1])


def _scanned(eye):
    wide = np.asarray(Image.fromarray(eye).resize((900, 640)))
    return (wide * (0.5, 1.1, 0)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda eye: eye[..., [1, 1, 1]], id="red-free"),
        pytest.param(lambda eye: eye * np.uint8([0, 1, 0]), id="red-free in green"),
        pytest.param(lambda eye: ~eye[..., [1, 1, 1]] * (eye[..., :1] > 20), id="angiogram"),
        pytest.param(_scanned, id="ultra-widefield"),
        pytest.param(_overlapping, id="montage"),
        pytest.param(lambda eye: np.hstack([eye, eye[:, :80] * 0, eye[:, ::-1]]), id="both eyes"),
        pytest.param(lambda eye: np.tile(eye, (2, 2, 1)), id="contact sheet"),
    ],
)
def test_other_kinds_of_image_are_named_and_get_no_verdict(screener, healthy, diseased, make):
    for eye in (healthy, diseased):
        result = screener.screen(np.ascontiguousarray(make(eye)))
        assert (result.decision, "unsupported" in result.quality.reasons) == ("retake", True)


def _png_claiming(side):
    data = bytearray(pillow("PNG")(np.ones((9, 9, 3), np.uint8)))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return data


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits")
def test_past_a_limit_the_refusal_needs_little_memory_or_time(tmp_path):
    tiny = np.ones((16, 16, 3), np.uint8)
    wide = bytearray(pillow("JPEG2000", no_jp2=True)(tiny))
    wide[8:16] = struct.pack(">II", 9000, 9000)
    scans = pillow("JPEG", progressive=True)(tiny)
    files = {
        "a.png": _png_claiming(9000),
        "b.png": _png_claiming(60000),
        "c.jpg": scans[:-2] + scans[scans.rindex(b"\xff\xda") : -2] * 5000 + b"\xff\xd9",
        "d.dcm": dicom(tiny, bytes(wide), uid.JPEG2000Lossless),
        "e.tif": b"",
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    with io.FileIO(tmp_path / "e.tif", "w") as sparse:
        sparse.truncate(MAX_FILE_BYTES + 1)
    capped = """
import resource, sys, pathlib
import eyedge.imaging.dicom
from eyedge.imaging import load_view
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 100 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
for file in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        load_view(file, 512)
    except eyedge.EyedgeError as error:
        print(error)
"""
    lines = subprocess.check_output([sys.executable, "-c", capped, tmp_path], text=True)
    causes = ["9000 x 9000", "limit of 80,000,000", "100 progressive", "(9000, 9000)", "512 MiB"]
    for line, cause in zip(lines.splitlines(), causes, strict=True):
        assert cause in line
