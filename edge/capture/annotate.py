"""A video of what the operator saw: each frame with its coaching and its result."""

from pathlib import Path

import cv2
import numpy as np

from eyedge.capture.cameras import require_utf8
from eyedge.capture.events import Seen
from eyedge.errors import EyedgeError

WIDTH, FPS = 960, 30
_CODECS = {".mp4": "mp4v", ".avi": "MJPG"}
_BANNER = 44
_LONGEST_GAP = 2  # seconds
_GREEN, _AMBER, _WHITE = (90, 210, 90), (40, 180, 255), (255, 255, 255)  # blue, green, red


class AnnotatedVideo:
    """Plays at the source's own pace, whatever its frame rate and whatever was dropped."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in _CODECS:
            raise EyedgeError(f"{path}: a video's name must end in {' or '.join(_CODECS)}")
        require_utf8(str(path.absolute()), path)
        path.touch(exist_ok=False)
        self._path = path
        self._writer: cv2.VideoWriter | None = None

    def write(self, seen: Seen, result: str) -> None:
        """Add a frame. `result` is the line to show under it."""
        pixels, seconds = seen.frame.pixels, seen.frame.seconds
        if self._writer is None:
            self._size = WIDTH, 2 * max(1, round(WIDTH * len(pixels) / pixels.shape[1] / 2))
            codec = cv2.VideoWriter.fourcc(*_CODECS[self._path.suffix.lower()])
            size = WIDTH, self._size[1] + 2 * _BANNER
            self._writer = cv2.VideoWriter(str(self._path.absolute()), codec, FPS, size)
            if not self._writer.isOpened():
                raise EyedgeError(f"{self._path}: this OpenCV cannot write such a video")
            self._written_to = seconds
        picture = cv2.cvtColor(cv2.resize(pixels, self._size), cv2.COLOR_RGB2BGR)
        colour = _GREEN if seen.state in ("holding", "captured") else _AMBER
        if seen.box:
            scale = np.tile(np.array(self._size) / pixels.shape[1::-1], 2)
            cv2.rectangle(picture, np.rint(scale * seen.box).astype(int).tolist(), colour, 2)
        picture = cv2.copyMakeBorder(picture, _BANNER, _BANNER, 0, 0, cv2.BORDER_CONSTANT)
        picture[_BANNER - 5 : _BANNER, : round(seen.progress * WIDTH)] = _GREEN
        for text, row, ink in ((seen.advice, 28, colour), (result, len(picture) - 14, _WHITE)):
            cv2.putText(
                picture, text, (12, row), cv2.FONT_HERSHEY_SIMPLEX, 0.7, ink, 1, cv2.LINE_AA
            )
        self._written_to = max(self._written_to, seconds - _LONGEST_GAP)
        while self._written_to < seconds + 0.5 / FPS:
            self._writer.write(picture)
            self._written_to += 1 / FPS

    def close(self) -> None:
        """Finish the file, or remove it if no frame came."""
        if self._writer is None:
            self._path.unlink()
        else:
            self._writer.release()
