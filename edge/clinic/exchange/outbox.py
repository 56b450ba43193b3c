"""Send queued visits whenever their destination can be reached."""

import json
import threading
import time
from datetime import datetime

from pydantic import BaseModel

from eyedge.clinic.exchange import destinations, dicom, fhir
from eyedge.clinic.exchange.destinations import UndeliveredError
from eyedge.clinic.logs import log_fault
from eyedge.clinic.record import visits
from eyedge.clinic.record.database import Reading, Row, now
from eyedge.clinic.record.store import Store
from eyedge.errors import EyedgeError

_POLL_SECONDS, _FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 2, 120


class Parcel(BaseModel):
    """A visit's latest revision, for one destination. It is waiting until it has `sent_at`."""

    visit_id: int
    destination: str
    sent_at: datetime | None
    attempts: int
    error: str | None


def parcels(reading: Reading, visit: int | None = None) -> list[Parcel]:
    """One visit's, or else up to 100 that are waiting and the latest 20 that were sent."""
    query = (
        "SELECT *, json_extract(definition, '$.name') destination FROM outbox"
        " CROSS JOIN destinations ON id = destination_id WHERE "
    )
    if visit:
        rows = reading.rows(f"{query} visit_id = ?", visit)
    else:
        rows = reading.rows(f"{query} sent_at IS NULL ORDER BY visit_id LIMIT 100")
        rows += reading.rows(f"{query} sent_at IS NOT NULL ORDER BY visit_id DESC LIMIT 20")
    return [Parcel(**row) for row in rows]


class Outbox:
    """A thread that opens no connection unless a destination has something waiting."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._pauses: dict[int, tuple[float, float]] = {}  # until when, and for how long
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="eyedge-outbox", daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def retry_now(self) -> None:
        self._pauses = {}

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(timeout=5)

    def _run(self) -> None:
        while not self._stopping.wait(_POLL_SECONDS):
            try:
                while not self._stopping.is_set() and sum(map(self._attempt, self._due())):
                    pass
            except Exception as error:  # noqa: BLE001 - what is queued stays queued
                log_fault("The outbox", error)
                self._stopping.wait(_LONGEST_PAUSE)

    def _due(self) -> list[Row]:
        """For each destination, the visit tried least, so that a refused one holds up no other."""
        query = "SELECT * FROM outbox WHERE sent_at IS NULL AND destination_id = ?"
        with self._store.read() as reading:
            return [
                parcel
                for row in reading.rows("SELECT id FROM destinations")
                for parcel in reading.rows(
                    f"{query} ORDER BY attempts, visit_id LIMIT 1", row["id"]
                )
                if time.monotonic() >= self._pauses.get(row["id"], (0, 0))[0]
            ]

    def _attempt(self, parcel: Row) -> bool:
        destination, visit, problem = parcel["destination_id"], parcel["visit_id"], None
        try:
            self._send(destination, visit)
        except (UndeliveredError, EyedgeError, OSError) as error:
            problem = str(error)
        except Exception as error:  # noqa: BLE001 - one bad visit must not stop the rest
            log_fault("Sending", error)
            problem = type(error).__name__
        with self._store.change("outbox") as change:
            change.run(
                "UPDATE outbox SET attempts = attempts + 1, sent_at = ?, error = ?"
                " WHERE destination_id = ? AND visit_id = ? AND revision = ?",
                None if problem else now().isoformat(),
                problem,
                destination,
                visit,
                parcel["revision"],
            )
            if not problem:
                change.audit("visit.sent", visit, destination=destination)
        last = self._pauses.pop(destination, (0, _FIRST_PAUSE / 2))[1]
        if problem:
            pause = min(2 * last, _LONGEST_PAUSE)
            self._pauses[destination] = time.monotonic() + pause, pause
        return not problem

    def _send(self, number: int, visit_id: int) -> None:
        with self._store.read() as reading:
            destination = destinations.configured(reading).get(number)
            visit = visits.get(reading, visit_id)
            query = "SELECT instance_uid FROM delivered WHERE visit_id = ? AND destination_id = ?"
            delivered = {row["instance_uid"] for row in reading.rows(query, visit_id, number)}
        if isinstance(destination, destinations.Fhir):
            bundle = fhir.bundle(self._store, visit, destination.identifier_system)
            destination.apply(json.dumps(bundle).encode())
        elif destination:
            objects = dicom.objects(self._store, visit)
            waiting = {uid: make for uid, make in objects.items() if uid not in delivered}
            for instance in destination.store(waiting) if waiting else ():
                with self._store.change("outbox") as change:
                    change.run("INSERT INTO delivered VALUES (?, ?, ?)", number, visit_id, instance)
