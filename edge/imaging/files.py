"""Which files in a folder are photographs."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from eyedge.paths import mode_of

# The last few cannot be decoded. They are listed so that a patient's photograph in one of those
# formats gets an error and is not passed over.
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp"}
    | {".heic", ".heif", ".hif", ".dcm", ".dicom", ".ima", ".avif", ".jp2", ".gif", ".ppm"}
)
_TELLS_NOTHING = re.compile(r"(\.(\d+|dat|bin))?", re.IGNORECASE)  # DICOM's may end in a UID
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")


def is_dicom(head: bytes) -> bool:
    """Whether a file that starts with these bytes is DICOM."""
    return head[128:132] == b"DICM"


def unlabelled_head(path: Path) -> bytes:
    """The first bytes of a file whose name does not say what it is, and nothing for any other.

    Raises:
        OSError: it cannot be read.
    """
    if path.name.upper() == "DICOMDIR" or not _TELLS_NOTHING.fullmatch(path.suffix):
        return b""
    if not stat.S_ISREG(mode_of(path)):
        return b""
    with path.open("rb", buffering=0) as file:
        return file.read(132)


def is_image(path: Path) -> bool:
    """Whether it is one by its name, or else by its content. One that cannot be read may be."""
    if path.suffix.lower() in SUFFIXES:
        return True
    try:
        head = unlabelled_head(path)
    except OSError:
        return True
    return is_dicom(head) or head.startswith(_SIGNATURES)


def find_images(folder: Path) -> list[Path]:
    """All that `walk_images` yields."""
    return list(walk_images(folder))


def walk_images(folder: Path) -> Iterator[Path]:
    """Yield the photographs under `folder` in name order, leaving out hidden files and folders.

    A folder that cannot be listed is itself yielded, so that reading it reports the cause.
    """
    unlisted: list[Path] = []
    visited: set[str] = set()
    for parent, folders, names in os.walk(
        folder, onerror=lambda error: unlisted.append(Path(error.filename)), followlinks=True
    ):
        yield from unlisted
        unlisted.clear()
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(is_image, paths)
    yield from unlisted


def unique_stem(path: str) -> str:
    """A name for what is made from a file. Its own alone would mix patients up."""
    source = Path(path).absolute()
    return f"{source.stem[:40]}-{hashlib.sha256(bytes(source)).hexdigest()[:8]}"
