"""The cameras: keep their loops running, and give each capture to the eye that it is of."""

import sys
import threading
import time
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta, timezone
from typing import Literal, NamedTuple

from eyedge.capture import CameraState, Captured, Live, Policy, Seen, Source, Still
from eyedge.capture.contract import Arrival, Fault
from eyedge.clinic import intake
from eyedge.clinic.logs import log_fault
from eyedge.clinic.record import visits
from eyedge.clinic.record.captures import PREVIEW, Screened
from eyedge.clinic.record.fields import EYES
from eyedge.clinic.record.store import Store
from eyedge.clinic.record.workflow import Place
from eyedge.screening import Screener

AIM_SECONDS = 300
"""After this long with no capture, the patient may have left, and the eye must be chosen again."""

_POLICY = Policy(attempts=sys.maxsize)  # the visit counts retakes, for each eye
_RETRY_SECONDS = 3
_FILE_CLOCK = timedelta(seconds=3)  # FAT keeps time in steps of two seconds
_CAMERA_CLOCK = timedelta(minutes=2)

State = Fault | Literal["ok", "failing"]


class Input(NamedTuple):
    """A camera or a watched folder. `open` is called again after every fault or change of pack."""

    name: str
    open: Callable[[], Source]
    is_video: bool


class Aim(NamedTuple):
    """The eye that the operator is photographing, and since when by both clocks."""

    place: Place
    operator: str
    since: float
    since_at: datetime
    until: float

    def covers(self, arrival: Arrival, screened: Screened) -> bool:
        """Whether a picture was surely taken while this eye was chosen."""
        if not isinstance(arrival, Still):
            return arrival.arrived >= self.since
        now = datetime.now(timezone.utc)
        return (
            arrival.appeared is not None
            and arrival.appeared >= self.since
            and self.since_at - _FILE_CLOCK <= arrival.captured_at <= now + _FILE_CLOCK
            and self.since_at - _CAMERA_CLOCK <= screened.taken_at <= now + _CAMERA_CLOCK
        )


class Station:
    """The aim is not stored: after a restart, someone must say who is in front of the camera."""

    def __init__(self, store: Store, inputs: Sequence[Input]) -> None:
        self._store, self.inputs = store, inputs
        self.states: dict[str, State] = {each.name: "ok" for each in inputs}
        self.seen: Seen | None = None
        self._aim: Aim | None = None
        self._aiming = threading.RLock()
        self._loops: dict[str, Live] = {}
        self._threads: list[threading.Thread] = []
        self._stopping = threading.Event()

    @property
    def aim(self) -> Aim | None:
        aim = self._aim
        return aim if aim and time.monotonic() < aim.until else None

    @property
    def is_running(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def start(self, screener: Screener) -> None:
        """Raises SourceError for an input that can never work."""
        self._stopping.clear()
        for each in self.inputs:
            thread = threading.Thread(
                target=self._run, args=(each, each.open(), screener), daemon=True
            )
            thread.start()
            self._threads.append(thread)

    def stop(self) -> None:
        self._stopping.set()
        threads, self._threads = self._threads, []
        for thread in threads:
            while thread.is_alive():
                for loop in list(self._loops.values()):
                    loop.stop()
                thread.join(0.2)

    def choose(self, place: Place | None, operator: str) -> None:
        """Give what is taken from now on to that eye, or with None to no one."""
        with self._aiming:
            self._point(place, operator)
            for loop in list(self._loops.values()):
                loop.next_eye()

    def leave(self, visit: int) -> None:
        """Stop capturing for a visit, if that is the one being captured."""
        with self._aiming:
            if self._aim and self._aim.place.visit_id == visit:
                self.choose(None, "")

    def trigger(self) -> None:
        for loop in list(self._loops.values()):
            loop.trigger()

    def move_on(self, place: Place, operator: str) -> None:
        """After a capture: stay on an eye that needs a retake, and otherwise leave it."""
        with self._aiming, self._store.read() as reading:
            aim, visit = self.aim, visits.get(reading, place.visit_id)
            if aim is None or aim.place != place:
                return
            outcome = visit.eyes[place.eye]
            best = visit.capture(outcome.best_capture)
            waiting = [eye for eye in EYES if visit.eyes[eye].state in ("missing", "retake")]
            if outcome.state == "retake":
                self._aim = aim._replace(until=time.monotonic() + AIM_SECONDS)
            # Only a gradable capture can show that the camera is still on the same eye.
            elif waiting and best and best.result.quality.gradable:
                self._point(Place(visit_id=visit.id, eye=waiting[0]), operator)
            else:
                self._point(None, operator)

    def _point(self, place: Place | None, operator: str) -> None:
        since = time.monotonic(), datetime.now(timezone.utc)
        self._aim = Aim(place, operator, *since, since[0] + AIM_SECONDS) if place else None

    def _run(self, given: Input, source: Source | None, screener: Screener) -> None:
        while not self._stopping.is_set():
            try:
                with Live(source or given.open(), screener, _POLICY) as self._loops[given.name]:
                    self.states[given.name] = "ok"
                    self._follow(given, self._loops[given.name])
                self.states[given.name] = "disconnected"
            except Exception as error:  # noqa: BLE001 - a file that was not stored comes again
                self.states[given.name] = "failing"
                log_fault("Capture", error)
            source, self.seen = None, None if given.is_video else self.seen
            self._stopping.wait(_RETRY_SECONDS)

    def _follow(self, given: Input, loop: Live) -> None:
        for event in loop:
            if isinstance(event, Seen):
                self.seen = event
            elif isinstance(event, CameraState):
                self.states[given.name] = event.state
                self.seen = None if given.is_video else self.seen
            elif isinstance(event, Captured):
                self._file(event, given)

    def _file(self, captured: Captured, given: Input) -> None:
        aim = self.aim
        if given.is_video and aim is None:
            return  # nobody has consented to whatever the camera is pointing at
        screened = intake.from_loop(captured, given.name)
        covered = aim and all(aim.covers(frame, screened) for frame, _ in captured.chosen)
        if aim is None or not covered:
            if not given.is_video:
                intake.keep(self._store, "camera", screened, None)
            return
        place = aim.place
        preview = screened.files.get(PREVIEW, b"")
        if other := intake.shows_other_eye(self._store, screened.result, preview, place):
            place = Place(visit_id=place.visit_id, eye=other)
        if not intake.fits(self._store, screened.result, place):
            intake.keep(self._store, "camera", screened, None)
            return
        intake.keep(self._store, aim.operator, screened, place)
        self.move_on(place, aim.operator)
