"""Cameras, streams and video files, and each way in which they fail."""

import os
import re
import struct
import sys
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle

import cv2
import numpy as np
import pytest
import simplejpeg

from eyedge import Live
from eyedge.capture import Camera, CameraState, Captured, Cleared, Seen, feed, open_source
from eyedge.capture.annotate import AnnotatedVideo
from eyedge.capture.cameras import VideoFile
from eyedge.errors import SourceError
from tests.edge.capture.conftest import SIZE, decisions, write_video


def _until(events, wanted, seconds=30):
    """The events up to the first that is `wanted`."""
    deadline, passed = time.monotonic() + seconds, []
    for event in events:
        passed.append(event)
        if wanted(event) or time.monotonic() > deadline:
            break
    assert wanted(passed[-1])
    return passed


def _is(kind, **fields):
    return lambda e: isinstance(e, kind) and all(getattr(e, k) == v for k, v in fields.items())


@pytest.fixture
def watch(screener):
    """Open a source's events. A loop that hangs is stopped, which fails the test."""
    opened = []

    def watch(source, **options):
        live = Live(source, screener, **options)
        opened.append((live, timer := threading.Timer(60, live.stop)))
        timer.start()
        return iter(live)

    yield watch
    for live, timer in opened:
        timer.cancel()
        live.close()


def test_a_video_file_gives_a_result_for_each_eye_with_no_frame_dropped(watch, video):
    events = list(watch(video, fast=True))
    assert decisions(events) == ["no_referral", "refer"]
    assert [event.frame.id for event in events if isinstance(event, Seen)] == list(range(330))


def test_a_video_at_its_own_pace_drops_and_counts_what_a_slow_reader_misses(watch, hold, tmp_path):
    seen = []
    for event in watch(write_video(tmp_path / "a.avi", hold("healthy", 1.5))):
        if isinstance(event, Seen):
            seen.append(event.frame)
            time.sleep(0.2)
    assert event.dropped == 45 - len(seen) > 20
    assert seen[-1].id == 44
    assert seen[-1].arrived - seen[0].arrived > 1.2


def _grainy(frames):
    """Those frames for ever, with a sensor's noise, which never repeats."""
    rng = np.random.default_rng(0)
    for frame in cycle(frames):
        yield frame ^ rng.integers(2, size=(*frame.shape[:2], 1), dtype=np.uint8)


class Faulty(Camera):
    """Shows an eye until it is given a fault, which lasts until it is opened again."""

    name = "the camera"

    def __init__(self, frames):
        self.frames, self.fault, self.plugged = _grainy(frames), None, threading.Event()
        self.buffers = []
        self.plugged.set()

    def open(self):
        if not self.plugged.is_set():
            raise SourceError("absent")
        self.fault = None

    def read(self):
        time.sleep(0.02)
        if self.fault == "hung":
            self.plugged.wait()
        if self.fault in ("hung", "unplugged"):
            return None
        if self.fault is None:
            self.buffers = [*self.buffers[-3:], next(self.frames)]
        elif self.fault == "looping":
            self.buffers = [*self.buffers[1:], self.buffers[0]]
        return self.buffers[-1] * np.uint8(self.fault != "black"), time.monotonic()

    def close(self):
        pass


@pytest.mark.parametrize(
    ("fault", "state"),
    [
        ("frozen", "frozen"),
        ("looping", "frozen"),
        ("black", "black"),
        ("unplugged", "disconnected"),
        ("hung", "disconnected"),
    ],
)
def test_a_fault_clears_the_result_says_so_and_reconnects(watch, hold, fault, state, monkeypatch):
    monkeypatch.setattr(feed, "_RECONNECT_SECONDS", 0.2)
    events = watch(camera := Faulty(hold("healthy", 1)))
    _until(events, _is(Captured))
    camera.plugged.clear()
    camera.fault = fault
    passed = _until(events, _is(CameraState, state=state))
    assert sum(isinstance(event, Cleared) for event in passed) == 1
    assert not decisions(passed)
    camera.plugged.set()
    assert not any(map(_is(Seen), _until(events, _is(CameraState, state="ok"))))
    assert decisions(_until(events, _is(Captured))) == ["no_referral"]


def test_a_camera_that_is_stuck_on_a_good_view_gives_no_result(watch, hold):
    camera = Faulty(hold("healthy", 1))
    camera.frames = cycle(hold("healthy", 0.1))
    assert not decisions(_until(watch(camera), _is(CameraState, state="frozen")))


@pytest.fixture
def stream(hold):
    """A Motion JPEG server, which hangs up and refuses while `up` is clear."""
    up = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if up.is_set() else 503)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            for frame in _grainy(hold("healthy", 0.2)):
                picture = simplejpeg.encode_jpeg(frame, 90)
                if not up.is_set():
                    return
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(picture)}"
                self.wfile.write(head.encode() + b"\r\n\r\n" + picture + b"\r\n")
                time.sleep(0.03)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://nurse:secret@127.0.0.1:{server.server_port}/eye", up
        up.clear()
        server.shutdown()


def test_a_network_stream_is_awaited_and_rejoined_without_showing_its_password(watch, stream):
    url, up = stream
    with pytest.raises(SourceError, match=r"^http://127.0.0.1:\d+/eye: does not answer"):
        open_source(url)
    events = watch(open_source(url, wait=True))
    for _ in range(2):
        assert "secret" not in _until(events, _is(CameraState, state="disconnected"))[-1].message
        up.set()
        assert decisions(_until(events, _is(Captured))) == ["no_referral"]
        up.clear()


def test_a_camera_is_followed_to_its_new_device_node(watch, hold, tmp_path, monkeypatch):
    """Video files stand in for the nodes, and end as a camera does when it is unplugged."""
    real, link = cv2.VideoCapture, tmp_path / "usb-camera-video-index0"
    asked = []
    monkeypatch.setattr(cv2, "VideoCapture", lambda *call: asked.append(call) or real(call[0]))
    link.symlink_to(tmp_path / "video0.avi")
    events = watch(open_source(link, wait=True))
    _until(events, _is(CameraState, state="disconnected"))
    for name in ("video0.avi", "video2.avi"):
        node = write_video(tmp_path / "new.avi", hold("healthy", 0.2)).rename(tmp_path / name)
        link.unlink()
        link.symlink_to(node)
        _until(events, lambda _, node=node: asked[-1:] == [(str(node), cv2.CAP_V4L2, ())])


def test_a_numbered_camera_is_read_by_v4l2_and_reopened_if_opencv_raises(monkeypatch):
    asked = []

    class Failing:
        def __init__(self, *call):
            asked.append(call)
            self.isOpened = self.get = self.set = self.release = lambda *_: 1

        def read(self):
            if len(asked) == 1:
                raise cv2.error("!buf.empty()")
            return True, np.full((8, 8, 3), 99, np.uint8)

    monkeypatch.setattr(cv2, "VideoCapture", Failing)
    monkeypatch.setattr(feed, "_RETRY_SECONDS", 0)
    with closing(open_source(2)) as source:
        assert [source.read(30).state for _ in range(2)] == ["disconnected", "ok"]
    assert set(asked) == {(2, cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY, ())}


def test_a_phones_video_is_upright_even_where_opencv_defaults_otherwise(tmp_path, monkeypatch):
    path, real = tmp_path / "a.mp4", cv2.VideoCapture
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 30, (64, 32))
    writer.write(np.pad(np.full((32, 32, 3), 255, np.uint8), ((0, 0), (0, 32), (0, 0))))
    writer.release()
    data = bytearray(path.read_bytes())
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, 0, 65536, 0, -65536, 0)  # clockwise
    path.write_bytes(data)

    def unturned(*call):
        (capture := real(*call)).set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)
        return capture

    monkeypatch.setattr(cv2, "VideoCapture", unturned)
    with closing(open_source(path, fast=True)) as source:
        pixels = source.read(30).pixels
    assert (pixels.shape, (pixels[[8, 56], 16, 0] > 128).tolist()) == ((64, 32, 3), [True, False])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
@pytest.mark.parametrize("use", [open_source, AnnotatedVideo])
def test_a_name_that_would_crash_opencv_is_refused(tmp_path, use):
    (path := tmp_path / os.fsdecode(b"ni\xf1o.mp4")).touch()
    with pytest.raises(SourceError, match=r"o\.mp4: .* not UTF-8"):
        use(path)


@pytest.mark.parametrize("kept", [1, 0.4])
def test_a_cut_video_plays_as_far_as_it_goes_and_says_so(tmp_path, caplog, kept):
    frames = [np.full((*SIZE[::-1], 3), 128, np.uint8)] * 120
    data = (path := write_video(tmp_path / "a.avi", frames)).read_bytes()
    path.write_bytes(data[: int(len(data) * kept)])
    with closing(VideoFile(path)) as video:
        video.open()
        assert sum(1 for _ in iter(video.read, None)) == pytest.approx(120 * kept, abs=10)
    assert ("a.avi: is cut or damaged after 1." in caplog.text) == (kept < 1)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("absent.mp4", "no such video, folder or camera"),
        ("notes.mp4", "is not a video"),
        ("eye.jpg", "is a photograph"),
        ("/dev/v4l/by-id/usb-absent", "is not plugged in"),
        ("63", "cannot be opened"),
    ],
)
def test_a_source_that_cannot_be_opened_is_named(tmp_path, monkeypatch, source, cause):
    monkeypatch.chdir(tmp_path)
    for name in ("notes.mp4", "eye.jpg"):
        (tmp_path / name).write_text("text")
    with pytest.raises(SourceError, match=f"{re.escape(source)}: {cause}"):
        open_source(source)


@pytest.mark.parametrize("source", ["csi://0", "videotestsrc ! " + "queue ! " * 50 + "appsink"])
def test_an_opencv_without_gstreamer_says_so(source, monkeypatch):
    monkeypatch.setattr(cv2, "getBuildInformation", lambda: "    GStreamer:      NO\n")
    with pytest.raises(SourceError, match="built without GStreamer"):
        open_source(source)
