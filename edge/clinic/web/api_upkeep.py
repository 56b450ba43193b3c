"""The clinic as a whole: its state, its figures, its outbox, its drives and its packs."""

from datetime import date, datetime
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, BeforeValidator, Field

from eyedge.clinic.exchange import destinations, outbox
from eyedge.clinic.exchange.destinations import Destination
from eyedge.clinic.record import dashboard
from eyedge.clinic.record.database import AuditEntry
from eyedge.clinic.record.fields import Given, Name
from eyedge.clinic.record.store import LOW_BYTES, RESERVED_BYTES
from eyedge.clinic.upkeep import backup, drives, packs, research
from eyedge.clinic.web.access import Admin, Id, Onlooker, Operator, TheClinic, TheSessions

router = APIRouter(tags=["upkeep"])
Days = Annotated[int, Query(ge=1, le=366)]
Before = Annotated[int | None, Query(ge=1, lt=2**62)]


class Status(BaseModel):
    clinic_name: str
    pack: str
    backend: str
    precision: str
    open_visit: int | None
    inbox: int
    to_review: int
    to_send: int
    free_bytes: int
    disk_low: bool
    disk_full: bool
    clock_wrong: bool
    last_backup: datetime | None
    locks_in: float


class Settings(Given):
    clinic_name: Name


class Located(Given):
    """A path on the device."""

    path: Annotated[str, Field(pattern=r"^/[^\x00]*$", max_length=1024)]


class Sealed(Located):
    passphrase: Annotated[str, Field(min_length=12, max_length=256)]


class Publisher(Given):
    """An Ed25519 public key in hexadecimal, as `eyedge sign` prints it."""

    key: Annotated[
        str, Field(pattern=r"^[0-9a-f]{64}$"), BeforeValidator(lambda k: str(k).strip().lower())
    ]


class Packs(BaseModel):
    active: str
    can_roll_back: bool
    publishers: list[str]


@router.get("/status")
def status(caller: Onlooker, clinic: TheClinic, sessions: TheSessions) -> Status:
    """It does not put off the idle lock."""
    free, screener = clinic.store.free_bytes(), clinic.screener
    with clinic.store.read() as reading:
        return Status(
            clinic_name=reading.setting("clinic_name", ""),
            pack=screener.pack.label,
            backend=screener.backend,
            precision=screener.precision,
            open_visit=reading.value("SELECT id FROM visits WHERE state = 'open'"),
            inbox=reading.value("SELECT count(*) FROM captures WHERE visit_id IS NULL"),
            to_review=reading.value(
                "SELECT count(*) FROM visits WHERE state = 'finished' AND review_id IS NULL"
            ),
            to_send=reading.value("SELECT count(*) FROM outbox WHERE sent_at IS NULL"),
            free_bytes=free,
            disk_low=free < LOW_BYTES,
            disk_full=free < RESERVED_BYTES,
            clock_wrong=reading.is_clock_wrong(),
            last_backup=reading.setting("last_backup"),
            locks_in=sessions.left(caller.session),
        )


@router.put("/settings")
def change_settings(settings: Settings, caller: Admin, clinic: TheClinic) -> None:
    with clinic.store.change(caller.name) as change:
        change.set("clinic_name", settings.clinic_name)
        change.audit("settings.changed")


@router.get("/dashboard")
def figures(_: Operator, clinic: TheClinic, days: Days = 30) -> dashboard.Dashboard:
    with clinic.store.read() as reading:
        return dashboard.dashboard(reading, clinic.screener.pack, date.today(), days)


@router.get("/audit")
def audit_trail(_: Admin, clinic: TheClinic, before: Before = None) -> list[AuditEntry]:
    """The latest 100 entries, or those before an entry's number."""
    with clinic.store.read() as reading:
        return reading.trail(before)


@router.get("/outbox")
def queue(_: Operator, clinic: TheClinic) -> list[outbox.Parcel]:
    with clinic.store.read() as reading:
        return outbox.parcels(reading)


@router.post("/outbox/retry")
def retry_now(_: Operator, clinic: TheClinic) -> None:
    clinic.outbox.retry_now()


@router.get("/destinations")
def list_destinations(_: Admin, clinic: TheClinic) -> list[dict[str, Any]]:
    with clinic.store.read() as reading:
        found = destinations.configured(reading)
    return [{"id": n, **each.model_dump(exclude={"authorization"})} for n, each in found.items()]


@router.post("/destinations", status_code=HTTPStatus.CREATED)
def add_destination(destination: Destination, caller: Admin, clinic: TheClinic) -> int:
    """Visits that are finished or revised from now on are sent to it. Returns its number."""
    with clinic.store.change(caller.name) as change:
        return destinations.add(change, destination)


@router.put("/destinations/{number}")
def replace_destination(
    number: Id, destination: Destination, caller: Admin, clinic: TheClinic
) -> None:
    """Keeps what is waiting."""
    with clinic.store.change(caller.name) as change:
        destinations.replace(change, number, destination)
    clinic.outbox.retry_now()


@router.post("/destinations/{number}/backlog")
def send_earlier_visits(number: Id, caller: Admin, clinic: TheClinic) -> None:
    """Queue the visits that were finished before it was added."""
    with clinic.store.change(caller.name) as change:
        destinations.queue_backlog(change, number)


@router.delete("/destinations/{number}")
def remove_destination(number: Id, caller: Admin, clinic: TheClinic) -> None:
    with clinic.store.change(caller.name) as change:
        destinations.remove(change, number)


@router.get("/drives")
def list_drives(_: Admin) -> list[str]:
    return drives.mounted()


@router.post("/backups")
def back_up(drive: Sealed, caller: Admin, clinic: TheClinic) -> backup.Backup:
    """Bring this clinic's encrypted backup on a drive up to date, and verify it."""
    return backup.back_up(clinic.store, caller.name, Path(drive.path), drive.passphrase)


@router.post("/backups/verify")
def verify_backup(made: Sealed, _: Admin) -> backup.Backup:
    return backup.verify(Path(made.path), made.passphrase)


@router.post("/research-exports")
def export_labelled_set(drive: Located, caller: Admin, clinic: TheClinic) -> research.Exported:
    """Write the de-identified images and labels of those who agreed to research."""
    return research.export(clinic.store, caller.name, Path(drive.path))


@router.get("/packs")
def list_packs(_: Admin, clinic: TheClinic) -> Packs:
    with clinic.store.read() as reading:
        return Packs(
            active=clinic.screener.pack.label,
            can_roll_back=reading.setting("previous_pack") is not None,
            publishers=packs.publishers(reading),
        )


@router.post("/packs")
def install_pack(pack: Located, caller: Admin, clinic: TheClinic) -> Packs:
    """Verify, copy, build and check a pack, and only then switch to it."""
    clinic.install_pack(caller.name, Path(pack.path))
    return list_packs(caller, clinic)


@router.post("/packs/rollback")
def roll_back(caller: Admin, clinic: TheClinic) -> Packs:
    clinic.roll_back(caller.name)
    return list_packs(caller, clinic)


@router.post("/publishers")
def pin_publisher(publisher: Publisher, caller: Admin, clinic: TheClinic) -> None:
    """From now on, only a pack that a pinned key has signed installs."""
    with clinic.store.change(caller.name) as change:
        packs.pin(change, publisher.key)


@router.delete("/publishers/{key}")
def unpin_publisher(key: str, caller: Admin, clinic: TheClinic) -> None:
    with clinic.store.change(caller.name) as change:
        packs.unpin(change, key)
