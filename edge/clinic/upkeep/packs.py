"""The packs that a clinic has installed, and the publishers whom it trusts."""

import hashlib
import shutil
from pathlib import Path

from eyedge.clinic.record.database import Change, Reading
from eyedge.clinic.record.store import Store, replacing
from eyedge.clinic.refusal import RefusedError
from eyedge.clinic.words import later
from eyedge.pack import Pack, signing
from eyedge.pack.manifest import FILE_NAME

_BUNDLED = "bundled"


def active(reading: Reading) -> str:
    return str(reading.setting("pack", _BUNDLED))


def previous(reading: Reading) -> str:
    if (name := reading.setting("previous_pack")) is None:
        raise RefusedError("no_previous", later("There is no earlier pack to return to."))
    return str(name)


def folder_of(store: Store, name: str) -> Path | None:
    return None if name == _BUNDLED else store.folder / "packs" / name


def copy_in(store: Store, path: Path) -> str:
    """Copy the files that a pack's manifest lists, and return the copy's name.

    The manifest that is copied is the one whose signature was checked, and loading checks the rest.
    """
    pack = Pack(path)
    manifest = (pack.folder / FILE_NAME).read_bytes()
    name = hashlib.sha256(manifest).hexdigest()
    with store.read() as reading:
        keys = publishers(reading)
    if keys and not signing.is_signed(manifest, pack.folder, keys):
        message = later("This pack is not signed by a publisher whom this clinic trusts.")
        raise RefusedError("unsigned", message)
    files = [pack.folder / file for file in pack.manifest.files]
    store.require_room(sum(file.stat().st_size for file in files))
    folder = store.folder / "packs" / name
    for file in files:
        with file.open("rb") as source, replacing(folder / file.name) as copy:
            shutil.copyfileobj(source, copy)
    with replacing(folder / FILE_NAME) as copy:
        copy.write(manifest)
    return name


def activate(change: Change, name: str, label: str) -> None:
    if name != active(change):
        change.set("previous_pack", active(change))
    change.set("pack", name)
    change.audit("pack.activated", pack=label, manifest=name)


def prune(store: Store) -> None:
    """Delete every pack but the one in use and the one before it."""
    with store.read() as reading:
        kept = active(reading), reading.setting("previous_pack")
    for folder in store.folder.glob("packs/*"):
        if folder.name not in kept:
            shutil.rmtree(folder)


def publishers(reading: Reading) -> list[str]:
    """The pinned public keys."""
    return list(reading.setting("publishers", []))


def pin(change: Change, key: str) -> None:
    change.set("publishers", sorted({*publishers(change), key}))
    change.audit("publisher.pinned", key=key)


def unpin(change: Change, key: str) -> None:
    """The last key stays, so that a clinic that has required signatures goes on requiring them."""
    if not (rest := [pinned for pinned in publishers(change) if pinned != key]):
        raise RefusedError("last_key", later("Pin another publisher's key first."))
    change.set("publishers", rest)
    change.audit("publisher.unpinned", key=key)
