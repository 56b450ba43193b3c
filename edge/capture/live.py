"""The Python interface to live capture."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack

from eyedge.capture.contract import Camera, Condition, Frame, Source, Still
from eyedge.capture.events import CameraState, Captured, Ended, Event
from eyedge.capture.feed import Feed
from eyedge.capture.sources import Name, open_source
from eyedge.capture.tracker import Policy, Tracker
from eyedge.imaging.decode import ImageFile
from eyedge.screening import Screener

_POLL_SECONDS = 0.1


class Live:
    """Iterate over it for events. `trigger`, `next_eye` and `stop` may be called from any thread.

    A watched folder's file counts as handled when the next event is asked for, or when the `with`
    block is left without an exception.

    Args:
        source: whatever `eyedge live` takes, or a `Camera` or `Source` of your own.
        screener: the default is one for the bundled pack, which is closed with the loop.
        policy: when to capture.
        fast: read a recording as fast as it is screened, with no frame dropped.

    Raises:
        EyedgeError: the source, the pack or the back end cannot be used.
    """

    def __init__(
        self,
        source: Name | Camera | Source,
        screener: Screener | None = None,
        policy: Policy | None = None,
        fast: bool = False,
    ) -> None:
        with ExitStack() as stack:
            if isinstance(source, Camera):
                source = Feed(source, fast)
            self._source = source if isinstance(source, Source) else open_source(source, fast)
            stack.callback(self._source.close)
            self.screener = screener or stack.enter_context(Screener())
            self._opened = stack.pop_all()
        self._tracker = Tracker(self.screener, policy or Policy())
        self._stopped = threading.Event()
        self._trigger_at = self._next_eye_at = math.inf
        self._frames = self._results = 0
        self._owed = False

    def trigger(self) -> None:
        """Capture now, from frames that are taken after this call."""
        self._trigger_at = time.monotonic()

    def next_eye(self) -> None:
        """Start afresh, with a full allowance of retakes, from frames taken after this call."""
        self._next_eye_at = time.monotonic()

    def stop(self) -> None:
        """End the iteration."""
        self._stopped.set()

    def __iter__(self) -> Iterator[Event]:
        for event in self._events():
            self._results += isinstance(event, Captured)
            yield event
        yield Ended(self._frames, self._source.dropped, self._results)

    def close(self) -> None:
        """Let go of the source. `with Live(...) as live` does it for you."""
        self.stop()
        self._opened.close()

    def __enter__(self) -> "Live":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                self._acknowledge()
        finally:
            self.close()

    def _events(self) -> Iterator[Event]:
        while not self._stopped.is_set():
            try:
                item = self._source.read(_POLL_SECONDS)
            except EOFError:
                yield from self._tracker.finish()
                return
            if isinstance(item, Condition):
                if item.state != "ok":
                    self._trigger_at = math.inf  # another eye may be in view when it comes back
                    yield from self._tracker.clear("camera")
                yield CameraState(*item)
            elif item is not None:
                yield from self._arrived(item)
                self._acknowledge()

    def _acknowledge(self) -> None:
        """A sound file that the back end failed on comes again at the next start."""
        if not self._owed:
            self._source.acknowledge()

    def _arrived(self, item: Frame | Still) -> Iterator[Event]:
        self._frames += 1
        if (asked := self._next_eye_at) < math.inf:
            yield from self._tracker.next_eye()
            if item.arrived >= asked == self._next_eye_at:
                self._next_eye_at = math.inf
        if isinstance(item, Still):
            for event in self._tracker.still(item):
                failed = isinstance(event, Captured) and bool(event.result.error)
                self._owed = failed and isinstance(item.content, ImageFile)
                yield event
            return
        if triggered := item.arrived >= self._trigger_at:
            self._trigger_at = math.inf
        yield from self._tracker.frame(item, self._source.dropped, triggered)
