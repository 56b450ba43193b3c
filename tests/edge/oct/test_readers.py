import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from eyedge import Given
from eyedge.errors import ImageError
from eyedge.export.drawn_scans import draw_scan
from eyedge.oct.readers import read, read_circle
from tests.edge.imaging.formats import lossless_jpeg, pillow
from tests.edge.oct import files
from tests.edge.oct.conftest import Phantom, grid, mean_of, save_pictures

SCAN, MASK = draw_scan(100, 0)
LINES = files.boundaries_of(MASK)
TRUE_UM = 3.87 * (MASK == 1).sum(axis=0).mean()
CIRCLE = files.vol([(SCAN, (3.8, 4), (5.55, 4), LINES)])


@pytest.fixture
def write(tmp_path):
    def write(name, data):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


@pytest.mark.parametrize(("eye", "start"), [("OD", 3.8), ("OS", 7.3)])
def test_a_vol_circle_runs_from_temporal_through_superior(analyser, write, eye, start):
    thickness = Phantom().rnfl(np.arange(384) * 360 / 384) / files.DEPTH
    lines = [LINES[0], LINES[1], LINES[0] + thickness]
    lines[2][200:205] = np.nan
    file = write("a.VOL", files.vol([(SCAN, (start, 4), (5.55, 4), lines)], eye=eye))
    result = analyser.analyse(file)[0].result
    assert (result.eye, result.patient_id) == ({"OD": "right", "OS": "left"}[eye], "P1")
    assert (result.layers, result.pack, result.cprnfl_um.diameter_mm) == ("device", None, 3.5)
    for name, start in {"T": 315, "S": 45, "N": 135, "I": 225}.items():
        wanted = mean_of(Phantom().rnfl, start, start + 90)
        assert result.cprnfl_um.quadrants[name] == pytest.approx(wanted, abs=0.2)
    assert np.abs(read_circle(file).astype(int) - SCAN).mean() < 1


def test_each_series_of_an_e2e_file_has_its_own_eye_and_needs_a_scale(analyser, write):
    file = write("a.e2e", files.e2e([("R", SCAN, LINES), ("L", SCAN, [])]))
    assert "give --mm-per-degree" in analyser.analyse(file)[0].result.error
    right, left = (each.result for each in analyser.analyse(file, Given(mm_per_degree=0.3)))
    assert [(r.series, r.eye, r.layers) for r in (right, left)] == [
        ("1", "right", "device"),
        ("2", "left", "network"),
    ]
    assert (right.cprnfl_um.mean, right.cprnfl_um.diameter_mm) == (
        pytest.approx(TRUE_UM, abs=0.1),
        3.6,
    )
    assert left.cprnfl_um.mean == pytest.approx(TRUE_UM, abs=10)


def test_a_cirrus_cube_is_turned_upright_and_scaled_by_its_name(write):
    stored = np.zeros((200, 1024, 200), np.uint8)
    stored[3, 1000, 190] = 255
    file = write("P1_Optic Disc Cube 200x200_1-2-2020_3-4-5_OS_sn1_cube_z.img", stored.tobytes())
    (scans,) = read(file, Given())
    assert (scans.eye, len(scans.bscans), scans.bscans[3].pixels[23, 9]) == ("left", 200, 255)
    assert scans.bscans[3].depth == 2 / 1024
    assert scans.bscans[3].path[9] - scans.bscans[0].path[0] == pytest.approx([0.27, 0.09])
    renamed = file.rename(file.with_name("GOOD.img"))
    for stated, lacking in ((Given(), "--eye"), (Given(eye="left"), "--depth-um")):
        with pytest.raises(ImageError, match=f"GOOD.img: does not say .* give {lacking}"):
            read(renamed, stated)


def test_a_topcon_cube_keeps_each_scan_with_its_boundaries(write):
    pictures = [np.full((40, 120), 9 * n, np.uint8) for n in range(20)]
    ilm = np.arange(1, 21)[:, None] + np.zeros(120, int)
    (scans,) = read(write("a.fda", files.fda(pictures, {1: ilm, 2: ilm + 9, 4: ilm})), Given())
    fifth = scans.bscans[4]
    assert (scans.eye, scans.patient_id, fifth.pixels[0, 0]) == ("left", "P1", 36)
    assert {name: line[0] for name, line in fifth.boundaries.items()} == {"ilm": 5, "rnfl": 14}
    assert (fifth.depth, fifth.step, fifth.path[0, 1]) == pytest.approx((0.0026, 0.05, 1))


@pytest.mark.parametrize("how", ["localiser", "patient", "stated"])
def test_a_dicom_volume_is_placed_however_it_is_described(analyser, write, how):
    phantom, paths = Phantom("left", centre=(0.3, 0.2)), grid(60, 100)
    paths = paths if how == "stated" else paths[::-1]  # from the bottom, as a Spectralis scans
    frames = {
        "localiser": [
            files.item(
                OphthalmicFrameLocationSequence=[files.item(ReferenceCoordinates=[y, 0, y, 768])]
            )
            for y in (128 * (path[0, 1] + 3) for path in paths)
        ],
        "patient": [
            files.item(
                PlanePositionSequence=[
                    files.item(ImagePositionPatient=[-3, 0, round(-path[0, 1], 4)])
                ],
                PlaneOrientationSequence=[files.item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
            )
            for path in paths
        ],
    }.get(how, ())
    masks = np.array([phantom.mask(path, 300, 0.005) for path in paths])
    file = write(
        "a.dcm", files.dicom(masks * np.uint16(400), (0.005, 0.06), frames, ImageLaterality="L")
    )
    own = write("masks.gz", gzip.compress(masks.tobytes(), 1))
    stated = Given(pattern="raster" if how == "stated" else None)
    result = analyser.analyse(file, stated, masks=own, legend="oct-onh")[0].result
    for name, start in {"T": 315, "S": 45}.items():
        wanted = mean_of(phantom.rnfl, start, start + 90)
        assert result.cprnfl_um.quadrants[name] == pytest.approx(wanted, rel=0.02)
    assert result.bmo_area_mm2 == pytest.approx(np.pi * 0.81, rel=0.02)


def test_a_dicom_circle_may_start_anywhere_and_run_either_way(write):
    turns = np.pi - 2 * np.pi * (np.arange(384) - 96) / 384  # from the top, towards temporal
    marks = 400 + 150 * np.column_stack([np.sin(turns), np.cos(turns)])
    frame = files.item(
        OphthalmicFrameLocationSequence=[files.item(ReferenceCoordinates=marks.ravel().tolist())]
    )
    stored = np.roll(SCAN[:, ::-1], 97, axis=1)
    file = write("circle", files.dicom([stored], (0.004, 0.0286), [frame], ImageLaterality="R"))
    assert read(file, Given())[0].usual_circle.diameter == pytest.approx(3.5, abs=0.01)
    assert np.array_equal(read_circle(file), SCAN)


@pytest.mark.parametrize(
    ("name", "data", "stated", "cause"),
    [
        ("a.vol", CIRCLE, {"eye": "left"}, "is of the right eye, and the left was given"),
        ("a.vol", files.vol([(SCAN, (3.8, 4), (5.55, 4), LINES)], eye=""), {}, "give --eye"),
        ("a.vol", CIRCLE[:-100], {}, "cut short"),
        ("a.vol", CIRCLE[:16] + b"\xff" * 8 + CIRCLE[24:], {}, "the limits are"),
        ("a.vol", b"", {}, "has 0 bytes"),
        ("a.e2e", b"CMDb" + bytes(200), {}, "has no B-scans"),
        ("a.fda", CIRCLE, {}, "is not a Topcon file"),
        ("a.img", CIRCLE, {}, "not a whole 200x200 or 512x128"),
        ("a.dcm", files.dicom([SCAN], None, ImageLaterality="R"), {}, "give --depth-um"),
        ("a.dcm", files.dicom([SCAN], (0.004, 0.02), ImageLaterality="R"), {}, "give --pattern"),
        ("a.dcm", files.dicom([SCAN], (0.004, 0.02), Modality="OP"), {}, "is not an OCT image"),
        (
            "a.dcm",
            files.dicom([SCAN], (4, 20), Laterality="R"),
            {"pattern": "line"},
            "4e+03 µm deep",
        ),
        (
            "a.dcm",
            files.dicom([SCAN], None, Laterality="R"),
            {"pattern": "line", "depth_um": 0.00387, "across_um": 20},
            "0.00387 µm deep",
        ),
        ("a.txt", b"text", {}, "is not a .vol"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_measured_is_named_with_the_cause(
    analyser, write, name, data, stated, cause
):
    (analysis,) = analyser.analyse(file := write(name, data), Given(**stated))
    assert analysis.result.error.startswith(f"{file}: ")
    assert cause in analysis.result.error
    assert (analysis.result.decision, analysis.result.cprnfl_um) == ("error", None)


SMALL = SCAN[150:214, :96]
WHOLE = {
    "a.vol": files.vol([(SMALL, (0, 0), (0.5, 0), [np.full(96, n) for n in (5, 40, 20)])]),
    "a.fda": files.fda([SMALL] * 2, {1: np.full((2, 96), 5), 2: np.full((2, 96), 20)}),
    "a.dcm": files.dicom([SMALL], (0.004, 0.03), ImageLaterality="R"),
}


def _read_dicom(write, pictures=(SMALL,), **more):
    data = files.dicom(pictures, (0.004, 0.03), **{"ImageLaterality": "R"} | more)
    return read(write("a.dcm", data), Given(pattern="radial"))[0].bscans


@pytest.mark.parametrize(
    ("syntax", "code"),
    [
        (uid.JPEGBaseline8Bit, pillow("JPEG", "L", quality=100)),
        (uid.JPEGLosslessSV1, lossless_jpeg),
        (uid.JPEG2000Lossless, pillow("JPEG2000", "L", no_jp2=True)),
    ],
    ids=["JPEG", "lossless JPEG", "JPEG 2000"],
)
def test_compressed_dicom_scans_are_read_only_if_all_are_there_and_whole(write, syntax, code):
    first, second = map(code, pictures := [SMALL, ~SMALL])
    scans = _read_dicom(write, pictures, syntax=syntax, coded=[first, second])
    assert np.abs(np.array([scan.pixels for scan in scans], int) - pictures).max() <= 2
    for coded, cause in [
        ([first, second[: len(second) // 2] + b"\xff\xd9"], "cut short"),
        ([first, second, first], "holds 3 frames"),
        ([first, code(SMALL.T.copy())], r"its picture has \(64, 96\)"),
    ]:
        with pytest.raises(ImageError, match=cause):
            _read_dicom(write, pictures, syntax=syntax, coded=coded)


def test_the_spare_bits_of_a_dicom_scan_are_ignored(write):
    stored, depth = SMALL.astype(np.uint16) * 16, {"BitsStored": 12, "HighBit": 11}
    clean, soiled = (_read_dicom(write, [s], **depth)[0] for s in (stored, stored | 0xA000))
    assert np.array_equal(clean.pixels, soiled.pixels)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"Laterality": "L"}, "also of the left"),
        (
            {"frames": [files.item(FrameAnatomySequence=[files.item(FrameLaterality="L")])]},
            "also of the left",
        ),
        ({"PixelRepresentation": 1}, "signed pixels"),
        ({"syntax": uid.DeflatedExplicitVRLittleEndian}, "deflated"),
    ],
)
def test_a_doubtful_dicom_scan_is_refused_as_a_photograph_is(write, fields, cause):
    with pytest.raises(ImageError, match=cause):
        _read_dicom(write, **fields)


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(list(WHOLE)), st.data())
def test_a_damaged_file_is_read_or_refused_and_a_cut_one_refused(
    analyser, tmp_path_factory, name, data
):
    file, content = tmp_path_factory.mktemp("oct") / name, bytearray(WHOLE[name])
    file.write_bytes(content[: data.draw(st.integers(0, len(content) - 1))])
    assert analyser.analyse(file, Given(pattern="line"))[0].result.error
    for at in data.draw(st.lists(st.integers(0, min(2500, len(content) - 1)), max_size=6)):
        content[at] = data.draw(st.integers(0, 255))
    file.write_bytes(content)
    json.dumps(analyser.analyse(file, Given(pattern="line"))[0].result.to_dict(), allow_nan=False)


def test_pictures_are_taken_in_the_order_of_their_numbers_and_must_be_grey(tmp_path, healthy, save):
    folder = save_pictures(tmp_path / "eye", [np.full((20, 20), n, np.uint8) for n in range(12)])
    save(healthy, "eye/SLO_IR.png")
    stated = Given(eye="left", pattern="radial", depth_um=4, across_um=10)
    assert [scan.pixels[0, 0] for scan in read(folder, stated)[0].bscans] == list(range(12))
    with pytest.raises(ImageError, match=r"fundus\.png: is in colour"):
        read(save(healthy, "fundus.png"), stated)
