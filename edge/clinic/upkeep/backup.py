"""Back a running clinic up to a drive, and restore it.

A backup is a vault with one file for each of the clinic's, so a later one adds only what is new,
and no file outgrows FAT32.
"""

import hashlib
import secrets
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from pydantic import BaseModel

from eyedge.clinic.record.database import damaged_database, is_sound, now
from eyedge.clinic.record.store import DATABASE, Store, image_path, replacing, sync_folder
from eyedge.clinic.refusal import RefusedError
from eyedge.clinic.upkeep.drives import require_elsewhere
from eyedge.clinic.upkeep.vault import Vault
from eyedge.clinic.words import later
from eyedge.errors import EyedgeError
from eyedge.pack.folder import file_digest
from eyedge.pack.manifest import FILE_NAME
from eyedge.paths import mode_of

_CONTENTS = "contents"


class Contents(BaseModel):
    """The SHA-256 of each file, by its place in the clinic's folder."""

    made_at: str
    files: dict[str, str]


class Backup(BaseModel):
    """`damaged` counts the clinic's own images that are missing or altered, and so not in it."""

    folder: str
    made_at: str
    files: int
    damaged: int = 0


def back_up(store: Store, actor: str, drive: Path, passphrase: str) -> Backup:
    """Update this clinic's backup on the drive. The last one stands until this is whole."""
    require_elsewhere(store, drive)
    with store.change(actor) as change:
        change.set("backup_name", name := change.setting("backup_name") or secrets.token_hex(4))
    with store.files_lock, tempfile.TemporaryDirectory(dir=store.scratch) as scratch:
        vault = Vault(drive / f"eyedge-backup-{name}", passphrase, create=True)
        store.require_room(store.database.path.stat().st_size)
        store.database.copy_to(snapshot := Path(scratch, DATABASE))
        contents, damaged = Contents(made_at=now().isoformat(), files={}), 0
        for place, (source, digest) in _files(store, snapshot).items():
            if not _holds(vault, digest):
                if not mode_of(source) or file_digest(source) != digest:
                    damaged += 1
                    continue
                vault.put(digest, source)
                _check(vault, digest)
            contents.files[place] = digest
        (listing := Path(scratch, _CONTENTS)).write_text(contents.model_dump_json())
        vault.put(_CONTENTS, listing)
        # This is how an erased patient leaves the backup too.
        wanted = {vault.path(name) for name in (_CONTENTS, *_contents(vault).files.values())}
        for path in set(vault.folder.glob("files/*/*")) - wanted:
            path.unlink()
    made = _described(vault, contents, damaged)
    with store.change(actor) as change:
        change.set("last_backup", made.made_at)
        change.audit("backup.made", files=made.files, damaged=damaged)
    return made


def verify(folder: Path, passphrase: str) -> Backup:
    """Read every file of a backup."""
    contents = _contents(vault := Vault(folder, passphrase))
    for digest in contents.files.values():
        _check(vault, digest)
    return _described(vault, contents)


def restore(folder: Path, passphrase: str, into: Path) -> Backup:
    """Make a clinic's folder from a backup. It appears only once every file has been verified."""
    if mode_of(into) and any(into.iterdir()):
        raise EyedgeError(f"{into}: is not empty. Move it aside, or choose another --data.")
    contents = _contents(vault := Vault(folder, passphrase))
    into.parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=".restoring-", dir=into.parent))
    try:
        for place, digest in contents.files.items():
            if not (staging / place).resolve().is_relative_to(staging.resolve()):
                raise EyedgeError(f"{folder}: lists {place!r}, which is outside a clinic's folder")
            with replacing(staging / place) as file:
                file.writelines(vault.get(digest))
        if not is_sound(staging / DATABASE):
            raise EyedgeError(f"{folder}: its database does not pass SQLite's checks")
        with closing(Store(staging)) as store, store.change("eyedge") as change:
            # Whatever the first clinic has backed up since must not be pruned by this one.
            change.set("backup_name", None)
            change.audit("backup.restored", made_at=contents.made_at)
        staging.replace(into)
        sync_folder(into.parent)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return _described(vault, contents)


def _files(store: Store, snapshot: Path) -> dict[str, tuple[Path, str]]:
    if not is_sound(snapshot):
        raise damaged_database()
    with closing(sqlite3.connect(snapshot)) as connection:
        images = [row[0] for row in connection.execute("SELECT DISTINCT sha256 FROM files")]
    files = [(image_path(store.folder, digest), digest) for digest in images]
    packs = (manifest.parent for manifest in store.folder.glob(f"packs/*/{FILE_NAME}"))
    files += [(file, file_digest(file)) for pack in packs for file in pack.iterdir()]
    placed = {file.relative_to(store.folder).as_posix(): (file, digest) for file, digest in files}
    return placed | {DATABASE: (snapshot, file_digest(snapshot))}


def _contents(vault: Vault) -> Contents:
    return Contents.model_validate_json(b"".join(vault.get(_CONTENTS)))


def _holds(vault: Vault, digest: str) -> bool:
    with suppress(RefusedError):
        _check(vault, digest)
        return True
    return False


def _check(vault: Vault, digest: str) -> None:
    found = hashlib.sha256()
    for chunk in vault.get(digest):
        found.update(chunk)
    if found.hexdigest() != digest:
        message = later("The backup is damaged: %(path)s is altered or missing.")
        raise RefusedError("damaged", message, path=vault.path(digest))


def _described(vault: Vault, contents: Contents, damaged: int = 0) -> Backup:
    count = len(contents.files)
    return Backup(folder=str(vault.folder), made_at=contents.made_at, files=count, damaged=damaged)
