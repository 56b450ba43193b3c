"""The cameras that eyedge knows: those that OpenCV reads, and a simulated one."""

import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from eyedge.capture.contract import Camera
from eyedge.errors import SourceError, briefly
from eyedge.imaging import Pixels
from eyedge.imaging.decode import MAX_PIXELS

_log = logging.getLogger(__name__)
_TIMEOUTS = (cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 5000, cv2.CAP_PROP_READ_TIMEOUT_MSEC, 3000)
_USUAL_FPS = 30
_ROUGH_SECONDS = 1  # some containers only estimate their length
# An OpenCV with GStreamer, such as JetPack's, would prefer that, and ignore the request for MJPG.
_FOR_INDICES = cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY


def silence_opencv() -> None:
    """A camera that is being retried would fill the log, and FFmpeg's lines may hold passwords."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # JetPack's has it at the top level


def require_utf8(place: str, name: object) -> None:
    """Refuse a path or address with which OpenCV would crash the process."""
    if re.search("[\ud800-\udfff]", place):
        raise SourceError(f"{name}: its path or address is not UTF-8. Rename it.")


class _OpenCv(Camera):
    _capture: cv2.VideoCapture | None = None

    def read(self) -> tuple[Pixels, float] | None:
        assert self._capture is not None
        try:
            success, bgr = self._capture.read()
        except cv2.error as error:
            raise SourceError(f"{self.name}: a frame cannot be read: {briefly(error)}") from error
        if not success:
            return None
        rgb = cv2.cvtColor(bgr, cv2.COLOR_GRAY2RGB if bgr.ndim == 2 else cv2.COLOR_BGR2RGB)
        return np.asarray(rgb, np.uint8), self._seconds(self._capture)

    def close(self) -> None:
        if self._capture is not None:
            self._capture.release()
            self._capture = None

    def _seconds(self, capture: cv2.VideoCapture) -> float:
        return time.monotonic()

    def _connect(
        self, source: int | str, api: int, failure: str, *options: int
    ) -> cv2.VideoCapture:
        require_utf8(str(source), self.name)
        capture = cv2.VideoCapture(source, api, options)
        if not capture.isOpened():
            raise SourceError(f"{self.name}: {failure}")
        self._capture = capture
        size = capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
        if size > MAX_PIXELS:
            self.close()
            raise SourceError(f"{self.name}: its frames have over {MAX_PIXELS:,} pixels")
        return capture


class UsbCamera(_OpenCv):
    """A UVC or V4L2 camera, by index or by path. It is asked for the mode nearest to `size`."""

    def __init__(self, device: int | Path, size: tuple[int, int]) -> None:
        self._device, self._size = device, size
        self.name = f"camera {device}"

    def open(self) -> None:
        failure = "cannot be opened. Is it plugged in, and not in use?"
        if isinstance(self._device, int):
            capture = self._connect(self._device, _FOR_INDICES, failure)
        # A camera comes back under a new /dev/video number, so its link is followed each time.
        elif not (node := self._device.resolve()).exists():
            raise SourceError(f"{self.name}: is not plugged in")
        elif not os.access(node, os.R_OK | os.W_OK):
            raise SourceError(f"{self.name}: permission denied. Add this user to the group video.")
        else:
            capture = self._connect(str(node), cv2.CAP_V4L2, failure)
        # Uncompressed 1080p does not fit through USB 2 at a useful rate.
        capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, self._size[0])
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, self._size[1])


class NetworkStream(_OpenCv):
    """RTSP, or any other live stream that FFmpeg reads from an address."""

    def __init__(self, url: str) -> None:
        self._url = url
        self.name = re.sub(r"(?<=://).*@|\?.*", "", url)  # either part may hold a password

    def open(self) -> None:
        self._connect(self._url, cv2.CAP_FFMPEG, "does not answer with a video stream", *_TIMEOUTS)


class GStreamerPipeline(_OpenCv):
    """A pipeline, completed with a conversion and a sink unless it ends in its own `appsink`."""

    def __init__(self, pipeline: str) -> None:
        self.name = f"the pipeline from {pipeline.split()[0]}"
        if not re.search(r"GStreamer:\s+YES", cv2.getBuildInformation()):
            raise SourceError(
                f"{self.name}: this OpenCV was built without GStreamer, as PyPI's wheels are. "
                "Uninstall opencv-python-headless, and use JetPack's or the system's OpenCV."
            )
        sink = " ! videoconvert ! video/x-raw,format=BGR ! appsink drop=true max-buffers=1"
        self._pipeline = pipeline if "appsink" in pipeline else pipeline + sink

    @classmethod
    def csi(cls, sensor: int, size: tuple[int, int]) -> "GStreamerPipeline":
        """A Jetson's CSI camera."""
        return cls(
            f"nvarguscamerasrc sensor-id={sensor} "
            f"! video/x-raw(memory:NVMM),width={size[0]},height={size[1]},framerate=30/1 "
            "! nvvidconv ! video/x-raw,format=BGRx"
        )

    def open(self) -> None:
        self._connect(self._pipeline, cv2.CAP_GSTREAMER, "does not start")


class VideoFile(_OpenCv):
    recorded = True

    def __init__(self, path: Path) -> None:
        self._path, self.name = path, str(path)

    def open(self) -> None:
        # By its absolute path, so that FFmpeg takes no part of a name for a protocol.
        path = str(self._path.absolute())
        capture = self._connect(path, cv2.CAP_FFMPEG, "is not a video that can be read")
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # OpenCV 4.11 leaves a phone's on its side
        fps = capture.get(cv2.CAP_PROP_FPS)
        self._interval = 1 / (fps if 0 < fps <= 1000 else _USUAL_FPS)
        self._last = -self._interval

    def read(self) -> tuple[Pixels, float] | None:
        if (frame := super().read()) is None and self._capture is not None:
            seen = self._last + self._interval
            stated = self._capture.get(cv2.CAP_PROP_FRAME_COUNT) * self._interval
            if seen < stated - _ROUGH_SECONDS:
                _log.warning("%s: is cut or damaged after %.1f of %.1f s", self.name, seen, stated)
        return frame

    def _seconds(self, capture: cv2.VideoCapture) -> float:
        stated = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
        self._last = stated if stated > self._last else self._last + self._interval
        return self._last


class Replay(Camera):
    """Plays the RGB arrays that `frames()` yields, such as a simulated clip's."""

    recorded = True

    def __init__(
        self, frames: Callable[[], Iterable[Pixels]], fps: float = _USUAL_FPS, name: str = "replay"
    ) -> None:
        self._make, self._fps, self.name = frames, fps, name

    def open(self) -> None:
        self._frames: Iterator[tuple[int, Pixels]] = enumerate(self._make())

    def read(self) -> tuple[Pixels, float] | None:
        return next(((pixels, index / self._fps) for index, pixels in self._frames), None)

    def close(self) -> None:
        self._frames = iter(())
