"""Which files in a folder are photographs."""

import hashlib
import os
from pathlib import Path

# HEIC, DICOM and the rest cannot be decoded. They are listed so that a patient's photograph in
# one of those formats gets an error and is not passed over.
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp"}
    | {".heic", ".heif", ".avif", ".dcm", ".dicom", ".jp2", ".gif", ".ppm"}
)


def find_images(folder: Path) -> list[Path]:
    """List the photographs under `folder` in name order, leaving out hidden files and folders.

    A folder that cannot be listed is itself returned, so that reading it reports the cause.
    """
    found: list[Path] = []
    visited: set[str] = set()
    for parent, folders, names in os.walk(
        folder, onerror=lambda error: found.append(Path(error.filename)), followlinks=True
    ):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        found.extend(path for path in paths if path.suffix.lower() in SUFFIXES)
    return found


def unique_stem(path: str) -> str:
    """A name for what is made from a file. Its own alone would mix patients up."""
    source = Path(path).absolute()
    return f"{source.stem[:40]}-{hashlib.sha256(bytes(source)).hexdigest()[:8]}"
