"""The removable drives that are plugged in."""

import os
from pathlib import Path

from eyedge.clinic.record.store import Store
from eyedge.clinic.refusal import RefusedError
from eyedge.clinic.words import later

_MOUNT_POINTS = ("media/*", "media/*/*", "run/media/*/*", "mnt", "mnt/*")


def mounted() -> list[str]:
    places = (place for pattern in _MOUNT_POINTS for place in Path("/").glob(pattern))
    return sorted(str(place) for place in places if os.path.ismount(place))


def require_elsewhere(store: Store, drive: Path) -> None:
    """A folder that is missing is a drive that is not plugged in, so it is never made."""
    if not drive.is_absolute() or not drive.is_dir():
        message = later("%(path)s is not a folder. Is the drive plugged in?")
        raise RefusedError("no_drive", message, path=drive)
    if drive.resolve().is_relative_to(store.folder.resolve()):
        raise RefusedError("inside", later("Choose a folder outside the clinic's own."))
