"""Captures from a live camera and from a watched folder reach the right eye, or no one."""

import io
import os
import time
from itertools import count

import numpy as np
import pytest
from PIL import Image

from eyedge.capture import Camera, Feed
from eyedge.capture.folder import WatchedFolder
from eyedge.capture.simulator import Shot, render
from eyedge.clinic.station import Input
from eyedge.imaging import crop_fundus
from tests.edge.clinic.conftest import until
from tests.edge.imaging.formats import dicom


def _eyes(api, visit):
    return [capture["eye"] for capture in api(f"GET /visits/{visit}")["captures"]]


@pytest.fixture
def card(tmp_path):
    (tmp_path / "card").mkdir()
    return tmp_path / "card"


@pytest.fixture
def watched(card, tmp_path):
    def opened():
        return WatchedFolder(card, tmp_path / "ledger", settle=0.1, patience=0.2)

    return [Input("watched folder", opened, is_video=False)]


def test_a_folders_photographs_go_to_the_right_eye_and_then_the_left(
    serve, watched, card, photographs
):
    api = serve(watched).api
    visit = api.begin(api.register())
    for number, name in enumerate(["blurred0", "healthy", "shifted", "left"], 1):
        (card / f"IM{number}.png").write_bytes(photographs[name])
        until(lambda number=number: len(_eyes(api, visit) + api("GET /inbox")) == number)
        time.sleep(0.1)
    # The third came when the left eye was asked for, but has the right eye's vessels.
    assert _eyes(api, visit) == ["right", "right", "right", "left"]
    assert api("GET /camera")["aim"] is None


def test_what_may_have_been_taken_at_another_time_waits_in_the_inbox(
    serve, watched, card, photographs, healthy, tmp_path
):
    api = serve(watched).api
    sizes = count(1)

    def arrives(*names, inbox=1):
        for name in names:
            (tmp_path / name).rename(card / name)
        wanted = [next(sizes) for _ in range(inbox)][-1]
        until(lambda: len(api("GET /inbox")) == wanted)

    (tmp_path / "early.png").write_bytes(photographs["blurred0"])
    arrives("early.png")
    visit = api.begin(api.register())

    (tmp_path / "old.png").write_bytes(photographs["blurred1"])
    os.utime(tmp_path / "old.png", (time.time() - 60,) * 2)
    arrives("old.png")

    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0110], exif.get_ifd(0x8769)[0x9003] = "Aurora", "2020:01:02 03:04:05"
    Image.fromarray(healthy).save(file, "JPEG", exif=exif)
    (tmp_path / "copied.jpg").write_bytes(file.getvalue())
    arrives("copied.jpg")
    assert api("GET /inbox")[0]["camera"] == "Aurora"

    (tmp_path / "both").mkdir()
    for name in ("healthy", "left"):
        (tmp_path / f"both/{name}.png").write_bytes(photographs[name])
    arrives("both", inbox=2)

    (tmp_path / "broken.png").write_bytes(b"half")
    os.utime(tmp_path / "broken.png", (0, 0))
    arrives("broken.png")
    assert "not a JPEG" in api("GET /inbox")[0]["result"]["error"]
    assert "not a JPEG" in api.http.get("/inbox").text
    assert _eyes(api, visit) == []


def test_a_broken_dicom_file_of_another_patient_stays_out_of_the_open_visit(
    serve, watched, card, healthy
):
    api = serve(watched).api
    visit = api.begin(api.register())
    time.sleep(0.3)  # for the empty folder to have been seen
    (card / "1.dcm").write_bytes(dicom(healthy, PatientID="P2")[:-5000])
    until(lambda: _eyes(api, visit) + api("GET /inbox"))
    assert [each["result"]["patient_id"] for each in api("GET /inbox")] == ["P2"]


def test_after_a_restart_nothing_is_assigned_until_an_eye_is_chosen(
    serve, watched, card, photographs
):
    first = serve(watched)
    visit = first.api.begin(first.api.register())
    first.stop()
    api = serve(watched, set_up=False).api.sign_in()
    (card / "1.png").write_bytes(photographs["healthy"])
    until(lambda: api("GET /inbox"))
    api("PUT /camera/aim", {"visit_id": visit, "eye": "left"})
    (card / "2.png").write_bytes(photographs["left"])
    assert until(lambda: _eyes(api, visit)) == ["left"]


def test_a_photograph_that_a_full_disk_refused_is_stored_once_there_is_room(
    serve, watched, card, photographs, monkeypatch
):
    monkeypatch.setattr("eyedge.clinic.station._RETRY_SECONDS", 0.3)
    api = serve(watched).api
    with monkeypatch.context() as full:
        full.setattr("eyedge.clinic.record.store.RESERVED_BYTES", 2**60)
        (card / "1.png").write_bytes(photographs["healthy"])
        until(lambda: "cannot be saved" in api("GET /camera")["advice"])
    assert len(until(lambda: api("GET /inbox"))) == 1


class Pointed(Camera):
    """Shows whichever frames it has been given last, or is unplugged."""

    name, frames = "camera", None
    rng = np.random.default_rng(0)

    def open(self):
        self.ticks = count()

    def read(self):
        time.sleep(0.03)
        frames = self.frames
        if frames:  # a sensor's noise never repeats
            grain = self.rng.integers(2, size=(*frames[0].shape[:2], 1), dtype=np.uint8)
            return frames[next(self.ticks) % len(frames)] ^ grain, time.monotonic()
        return None

    def close(self):
        pass


def test_the_live_camera_coaches_captures_and_says_when_it_is_unplugged(serve, healthy):
    def frames(eye, **faults):
        shot, rng = Shot((300, 300), 540, noise=2, **faults), np.random.default_rng(0)
        return [render(crop_fundus(eye).copy(), shot, (600, 600), rng) for _ in range(3)]

    camera = Pointed()
    camera.frames = frames(healthy[:, ::-1])
    api = serve([Input("live camera", lambda: Feed(camera), is_video=True)]).api
    until(lambda: api("GET /camera")["progress"] == 1)
    assert api("GET /inbox") == []

    camera.frames = frames(healthy[:, ::-1], defocus=4)
    spanish = {"Accept-Language": "es-PE"}
    time.sleep(0.2)
    visit = api.begin(api.register())
    until(lambda: api("GET /camera", headers=spanish)["advice"].startswith("Desenfocada"))
    assert api("GET /camera/frame.jpg").startswith(b"\xff\xd8")
    api("POST /camera/trigger")
    until(lambda: api(f"GET /visits/{visit}")["eyes"]["right"]["state"] == "retake")

    camera.frames = frames(healthy[:, ::-1])
    until(lambda: api("GET /camera")["aim"]["eye"] == "left")
    camera.frames = None
    until(lambda: "not connected" in api("GET /camera")["advice"])
    assert api("GET /camera/frame.jpg") == b""
    camera.frames = frames(healthy)
    until(lambda: api("GET /camera")["aim"] is None)
    assert _eyes(api, visit) == ["right", "right", "left"]
    assert api(f"POST /visits/{visit}/finish")["status"] == "no_referral"
