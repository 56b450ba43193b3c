"""One running clinic: its record, its engine, its cameras and its outbox."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from http import HTTPStatus
from pathlib import Path

from eyedge.clinic import intake, oct_intake
from eyedge.clinic.exchange.outbox import Outbox
from eyedge.clinic.record import captures, visits, workflow
from eyedge.clinic.record.captures import PREVIEW
from eyedge.clinic.record.database import now
from eyedge.clinic.record.store import Store
from eyedge.clinic.record.visits import Visit
from eyedge.clinic.record.workflow import Place
from eyedge.clinic.refusal import RefusedError
from eyedge.clinic.station import Input, Station
from eyedge.clinic.upkeep import packs
from eyedge.clinic.words import later
from eyedge.errors import ImageError
from eyedge.imaging.decode import ImageFile
from eyedge.pack import Precision
from eyedge.screening import Result, Screener


class Clinic:
    """Opens the folder, loads its pack, and starts the cameras and the outbox.

    A pack to `install` is loaded in place of the stored one, which may have stopped working.
    """

    def __init__(
        self,
        folder: Path,
        inputs: Sequence[Input] = (),
        backend: str = "auto",
        precision: Precision | None = None,
        install: Path | None = None,
    ) -> None:
        self._backend, self._precision = backend, precision
        self._engine = threading.RLock()  # one upload, or one change of pack, at a time
        with ExitStack() as stack:
            self.store = Store(folder)
            stack.callback(self.store.close)
            with self.store.read() as reading:
                name = packs.copy_in(self.store, install) if install else packs.active(reading)
            self.screener = self._load(name)
            stack.callback(lambda: self.screener.close())
            if install:
                with self.store.change("console") as change:
                    packs.activate(change, name, self.screener.pack.label)
            self.station = Station(self.store, inputs)
            stack.callback(self.station.stop)
            self.station.start(self.screener)
            self.outbox = Outbox(self.store)
            stack.callback(self.outbox.stop)
            self.close = stack.pop_all().close

    def is_healthy(self) -> bool:
        """Whether its threads are alive and the record can be changed. It hangs if that does."""
        with self.store.change("eyedge") as change:
            change.setting("clinic_name")
        return self.station.is_running and self.outbox.is_running

    def upload(self, actor: str, name: str, data: bytes, place: Place | None) -> int:
        """Screen and store a photograph, for an eye of the open visit or for the inbox."""
        with self._engine:
            if place:
                self.require_open(place.visit_id)
            try:
                file = ImageFile(Path(name), data)
                examination = self.screener.examine(file)
                problem = examination.result.error
            except ImageError as error:
                problem = str(error)
            if problem:
                message = later("This could not be screened, and was not saved. %(cause)s")
                status = HTTPStatus.UNPROCESSABLE_ENTITY
                raise RefusedError("not_screened", message, status, cause=problem)
            screened = intake.from_file(file, examination, "upload", now())
        if place:
            self._require_new_eye(screened.result, screened.files.get(PREVIEW, b""), place)
        number = intake.keep(self.store, actor, screened, place)
        if place:
            self.station.move_on(place, actor)
        return number

    def assign(self, actor: str, number: int, place: Place) -> None:
        """Give a stored capture to an eye of a visit."""
        with self.store.read() as reading:
            capture = captures.get(reading, number)
        # Within a visit it is a correction, which the other captures of that eye would block.
        if capture.visit_id != place.visit_id and PREVIEW in capture.files:
            self._require_new_eye(capture.result, self.store.image(capture.files[PREVIEW]), place)
        with self.store.change(actor) as change:
            workflow.place(change, number, place)
        self.station.move_on(place, actor)

    def attach_oct(self, actor: str, name: str, data: bytes, visit: int) -> Visit:
        """Measure an OCT file, or read a chart of one, and keep the results in a visit."""
        with self.store.read() as reading:
            visits.get(reading, visit)
        self.store.require_room(len(data))
        with self._engine:
            found = oct_intake.measured(name, data, self.store.scratch, self._backend)
        with self.store.change(actor) as change:
            return workflow.attach_oct(change, visit, found)

    def require_open(self, visit: int) -> None:
        with self.store.read() as reading:
            if visits.get(reading, visit).state != "open":
                raise RefusedError("not_open", later("This visit is no longer open."))

    def install_pack(self, actor: str, path: Path) -> None:
        """Verify, build and check a pack, and only then switch to it."""
        with self._engine:
            self._require_idle()
            try:
                self._switch(actor, packs.copy_in(self.store, path))
            finally:
                packs.prune(self.store)

    def roll_back(self, actor: str) -> None:
        """Return to the pack that was in use before this one."""
        with self._engine:
            with self.store.read() as reading:
                previous = packs.previous(reading)
            self._switch(actor, previous)

    def _switch(self, actor: str, name: str) -> None:
        with ExitStack() as stack:
            loaded = stack.enter_context(self._load(name))
            self.station.stop()
            stack.callback(lambda: self.station.start(self.screener))
            with self.store.change(actor) as change:
                self._require_idle()
                packs.activate(change, name, loaded.pack.label)
            stack.pop_all()
        retired, self.screener = self.screener, loaded
        retired.close()
        self.station.start(loaded)

    def _require_new_eye(self, result: Result, preview: bytes, place: Place) -> None:
        if intake.shows_other_eye(self.store, result, preview, place):
            message = later("This shows the same eye as the other side's photograph.")
            raise RefusedError("same_eye", message)

    def _require_idle(self) -> None:
        with self.store.read() as reading:
            if visits.open_visit(reading):
                raise RefusedError("visit_open", later("Finish the open visit first."))

    def _load(self, name: str) -> Screener:
        return Screener(packs.folder_of(self.store, name), self._backend, self._precision)
