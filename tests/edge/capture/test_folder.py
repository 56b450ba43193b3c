"""A camera that writes photographs into a folder."""

import os
import shutil
import time
from contextlib import closing

import pytest
from pydicom import uid

from eyedge import Live, Screener
from eyedge.capture import Captured, Still
from eyedge.capture.folder import WatchedFolder
from eyedge.errors import ImageError, SourceError
from eyedge.evaluation.artefacts import blur
from eyedge.imaging import SAMPLE
from tests.edge.capture.conftest import decisions, results
from tests.edge.imaging.formats import JPEG, dicom
from tests.edge.screening.test_faults import failing

PHOTOGRAPH = SAMPLE.read_bytes()


@pytest.fixture
def card(tmp_path):
    (tmp_path / "card").mkdir()
    return tmp_path / "card"


@pytest.fixture
def run(card, screener):
    """Start, handle what is new, and stop."""

    def run():
        with Live(WatchedFolder(card, settle=0, patience=0, once=True), screener) as live:
            return list(live)

    return run


def _names(events):
    return [captured.frame.path.name for captured in results(events)]


def _read(source, seconds=0.7):
    deadline, items = time.monotonic() + seconds, []
    while time.monotonic() < deadline:
        items.append(source.read(0.05))
        source.acknowledge()
    return list(filter(None, items))


def test_each_photograph_is_handled_once_across_restarts_and_never_altered(
    run, card, save, healthy, diseased
):
    first = save(healthy, "card/DCIM/P0001/IM0001EY.JPG", quality=95)
    os.utime(first, (1e9, 1e9))
    save(diseased, "card/DCIM/IM0002EY.png")
    (card / "._IM0001EY.JPG").write_text("a resource fork")

    def listing():
        return {f: (f.stat().st_ctime_ns, f.is_file() and f.read_bytes()) for f in card.rglob("*")}

    before = listing()
    assert decisions(run()) == ["no_referral", "refer"]
    assert listing() == before
    os.utime(first, (1e9 + 3600, 1e9 + 3600))  # as when FAT is mounted in another time zone
    save(healthy, "card/IM0003EY.JPG")
    assert _names(run()) == ["IM0003EY.JPG"]
    assert not results(run())


def test_a_new_photograph_with_an_old_name_size_and_time_is_handled(run, save, healthy):
    for pixels in (healthy, healthy[:, ::-1]):
        os.utime(save(pixels, "card/IM0001.BMP"), (0, 0))
        assert _names(run()) == ["IM0001.BMP"]


def test_a_result_that_was_not_dealt_with_comes_again(run, card, screener):
    for name in ("a.jpg", "b.jpg"):
        (card / name).write_bytes(PHOTOGRAPH)
        time.sleep(0.02)

    def take_one(then):
        with Live(WatchedFolder(card, settle=0), screener) as live:
            next(event for event in live if isinstance(event, Captured))
            then()

    with pytest.raises(ZeroDivisionError):
        take_one(lambda: 1 / 0)
    take_one(lambda: None)
    assert _names(run()) == ["b.jpg"]


@pytest.mark.parametrize("rest", [b"", bytes(len(PHOTOGRAPH) - 100_000)], ids=["short", "zeros"])
def test_a_half_written_file_is_awaited(card, rest):
    with closing(WatchedFolder(card, settle=0.1)) as source:
        (card / "a.jpg").write_bytes(PHOTOGRAPH[:100_000] + rest)
        assert not _read(source)
        (card / "a.jpg").write_bytes(PHOTOGRAPH)
        assert [still.content.data for still in _read(source, 1)] == [PHOTOGRAPH]


def test_a_file_that_stays_broken_is_one_error_and_counts_if_it_is_mended(run, card):
    (card / "a.jpg").write_bytes(PHOTOGRAPH[:100_000])
    (broken,) = results(run())
    assert (broken.result.decision, broken.result.file) == ("error", str(card / "a.jpg"))
    assert isinstance(broken.frame.content, ImageError)
    assert not results(run())
    (card / "a.jpg").write_bytes(PHOTOGRAPH)
    assert decisions(run()) == ["no_referral"]


def test_unmounting_is_reported_and_survived(card, tmp_path):
    (card / "a.jpg").write_bytes(PHOTOGRAPH)
    with closing(WatchedFolder(card, settle=0)) as source:
        assert len(_read(source)) == 1
        card.rename(tmp_path / "away")
        assert [item.state for item in _read(source)] == ["disconnected"]
        assert not card.exists()
        (tmp_path / "away/b.jpg").write_bytes(PHOTOGRAPH)
        shutil.copytree(tmp_path / "away", tmp_path / "back").rename(card)
        items = _read(source, 1)
    assert [i.path.name if isinstance(i, Still) else i.state for i in items] == ["ok", "b.jpg"]


def test_a_second_watcher_is_refused(card):
    with closing(WatchedFolder(card)), pytest.raises(SourceError, match="another eyedge"):
        WatchedFolder(card)


def test_retakes_of_stills_are_capped(run, save, healthy):
    for index in range(4):
        save(blur(healthy, 4), f"card/{index}.png")
    assert decisions(run()) == ["retake", "retake", "refer", "retake"]


def test_a_photograph_that_the_back_end_failed_on_comes_again(card, save, diseased):
    save(diseased, "card/a.png")
    for fault, wanted in ((RuntimeError, ["error"]), (None, ["refer"]), (None, [])):
        source = WatchedFolder(card, settle=0, patience=0, once=True)
        with Live(source) as live, failing(fault):
            assert decisions(list(live)) == wanted


def test_a_dicom_file_that_ends_in_error_keeps_the_patient_and_eye_that_it_states(card, healthy):
    stated = {"PatientID": "P123", "ImageLaterality": "L"}
    whole = dicom(healthy, **stated)
    files = {
        "sound": whole,
        "cut": whole[:-5000],
        "implicit": dicom(healthy, None, uid.ImplicitVRLittleEndian, **stated)[:-5000],
        "damaged": dicom(healthy, JPEG(healthy)[:5000], uid.JPEGBaseline8Bit, **stated),
        "unsupported": dicom(healthy, ImageType=["ORIGINAL", "PRIMARY", "", "FA"], **stated),
        "both-eyes": dicom(healthy, Laterality="R", **stated),
        "half-an-id": whole[: whole.index(b"P123") + 2],
    }
    for name, content in files.items():
        (card / f"{name}.dcm").write_bytes(content)
    source = WatchedFolder(card, settle=0, patience=0, once=True)
    screener = Screener(backend="onnxruntime", precision="fp32")
    with screener, Live(source, screener) as live, failing(RuntimeError):
        found = {each.frame.path.stem: each.result for each in results(list(live))}
    assert {result.decision for result in found.values()} == {"error"}
    assert {name: (result.patient_id, result.eye) for name, result in found.items()} == {
        **dict.fromkeys(files, ("P123", "left")),
        "both-eyes": ("P123", None),
        "half-an-id": (None, None),
    }
