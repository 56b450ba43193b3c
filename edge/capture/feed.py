"""Read a camera on a thread of its own, keep only its newest frame, and watch it for faults."""

import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Iterator

import numpy as np

from eyedge.capture.contract import Camera, Condition, Fault, Frame, Source
from eyedge.errors import SourceError
from eyedge.imaging import Pixels

FAULT_SECONDS = 1.5
"""How long a camera may be frozen, black or silent before that is a fault."""

_RECONNECT_SECONDS = 4  # of frozen or black frames
_RETRY_SECONDS = 0.5
_HEAD_START = 0.008  # seconds
_LONGEST_LOOP = 64  # frames: twice the most buffers that V4L2 gives a camera
_BLACK = 12  # grey levels
_MESSAGES: dict[Fault, str] = {
    "disconnected": "has stopped sending frames. Check its cable.",
    "frozen": "is frozen on one picture.",
    "black": "shows only black. Check its light and its lens cap.",
}


class Feed(Source):
    """A camera as a source.

    Args:
        every_frame: read a recording as fast as it is used, with no drops, not at its own pace.
        wait: start even though the camera cannot be opened yet.
    """

    def __init__(self, camera: Camera, every_frame: bool = False, wait: bool = False) -> None:
        self._camera, self._every_frame = camera, every_frame and camera.recorded
        self._items: deque[Frame | Condition | Exception] = deque()
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._state, self._heard = "ok", time.monotonic()
        try:
            camera.open()
            self._connected = True
        except SourceError:
            if camera.recorded or not wait:
                raise
            self._connected = False
        self._thread = threading.Thread(target=self._run, name="eyedge-capture", daemon=True)

    def read(self, timeout: float) -> Frame | Condition | None:
        with self._changed:
            if self._thread.ident is None:  # only now, so that a recording waits for its reader
                self._heard = time.monotonic()
                self._thread.start()
            self._changed.wait_for(lambda: self._items, timeout)
            # A driver may block for ever, so silence is judged from outside its thread.
            silent = time.monotonic() - self._heard > FAULT_SECONDS and not self._camera.recorded
            if silent and self._state == "ok" and self._thread.is_alive():
                self._report("disconnected")
            if not self._items:
                return None
            if isinstance(item := self._items[0], Exception):
                raise item
            self._items.popleft()
            self._changed.notify_all()
            return item

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
        if self._thread.ident is None:
            self._camera.close()
        else:
            self._thread.join(timeout=5)

    def _run(self) -> None:
        ending: Exception = EOFError()
        try:
            self._pump()
        except Exception as error:  # noqa: BLE001 - the reader raises it
            ending = error
        finally:
            self._camera.close()
        with self._changed:
            self._items.append(ending)
            self._changed.notify_all()

    def _pump(self) -> None:
        ids, watch = itertools.count(), _Watch(1 if self._camera.recorded else _LONGEST_LOOP)
        while not self._closed.is_set():
            faulty_since = math.inf
            for pixels, seconds in self._frames():
                frame = Frame(id=next(ids), seconds=seconds, pixels=pixels)
                fault = watch.fault(pixels, seconds)
                self._heard = frame.arrived
                self._report(fault)
                faulty_since = min(faulty_since, seconds) if fault else math.inf
                if not fault:
                    # A stuck camera may be showing the last patient, so a repeat is never screened.
                    if self._camera.recorded or not watch.repeating:
                        self._offer(frame)
                elif seconds - faulty_since > _RECONNECT_SECONDS and not self._camera.recorded:
                    break
            else:
                if self._camera.recorded:
                    if next(ids) == 0 and not self._closed.is_set():
                        raise SourceError(f"{self._camera.name}: has no frame that can be read")
                    return
                self._report("disconnected")
            self._camera.close()
            self._connected = False
            self._closed.wait(_RETRY_SECONDS)

    def _frames(self) -> Iterator[tuple[Pixels, float]]:
        """The frames of one connection."""
        start, paced = math.nan, self._camera.recorded and not self._every_frame
        try:
            if not self._connected:
                self._camera.open()
            while not self._closed.is_set() and (read := self._camera.read()):
                if paced:
                    start = time.monotonic() - read[1] if math.isnan(start) else start
                    self._closed.wait(start + read[1] - time.monotonic())
                yield read
                if paced:  # a camera's next frame would not compete with this one for the CPU
                    self._closed.wait(start + read[1] + _HEAD_START - time.monotonic())
        except SourceError:
            if self._camera.recorded:
                raise

    def _offer(self, frame: Frame) -> None:
        with self._changed:
            self._make_room()
            self._items.append(frame)
            self._changed.notify_all()

    def _report(self, fault: Fault | None) -> None:
        with self._changed:
            if (fault or "ok") != self._state:
                self._state = fault or "ok"
                self._make_room()
                told = _MESSAGES[fault] if fault else "is working again."
                self._items.append(Condition(fault or "ok", f"{self._camera.name} {told}"))
                self._changed.notify_all()

    def _make_room(self) -> None:
        if self._every_frame:
            self._changed.wait_for(lambda: len(self._items) < 2 or self._closed.is_set())
        elif self._items and isinstance(self._items[-1], Frame):
            self._items.pop()
            self.dropped += 1


class _Watch:
    """Notices a run of black frames, or of repeated ones. A real sensor's noise never repeats."""

    def __init__(self, remembered: int) -> None:
        self._seen: deque[int] = deque(maxlen=remembered)
        self.repeating = False
        self._lit = self._moved = math.inf

    def fault(self, pixels: Pixels, seconds: float) -> Fault | None:
        step = max(1, max(pixels.shape) // 160)
        sample = np.ascontiguousarray(pixels[::step, ::step])
        is_lit, mark = sample.max() > _BLACK, hash(sample.tobytes())
        self._lit = seconds if is_lit else min(self._lit, seconds)
        self.repeating = bool(is_lit) and mark in self._seen
        if mark not in self._seen:
            self._seen.append(mark)
            self._moved = seconds
        if seconds - self._lit >= FAULT_SECONDS:
            return "black"
        return "frozen" if seconds - self._moved >= FAULT_SECONDS else None
