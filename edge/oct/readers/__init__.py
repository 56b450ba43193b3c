"""A reader for each kind of OCT file."""

import importlib
import os
from collections.abc import Iterator
from pathlib import Path

from eyedge.errors import ImageError, briefly
from eyedge.imaging.files import is_dicom, unlabelled_head
from eyedge.oct.feed import Grey
from eyedge.oct.pictures import read_scan
from eyedge.oct.readers.folder import PICTURES, pictures_in, read_pictures
from eyedge.oct.scan import Given, Scans

MAX_FILE_BYTES = 4 * 2**30
_READERS = {
    ".vol": "heidelberg.read_vol",
    ".e2e": "heidelberg.read_e2e",
    ".img": "zeiss.read_img",
    ".fda": "topcon.read_fda",
    ".dcm": "dicom.read_dicom",
    ".dicom": "dicom.read_dicom",
}
_NOMINAL_MM_PER_DEGREE = 0.29


def read(path: Path, given: Given) -> list[Scans]:
    """Every examination in a file, or the one that a folder's pictures make.

    Raises:
        ImageError: it cannot be read, or lacks a scale or an eye that has not been given.
    """
    try:
        if path.is_dir() or path.suffix.lower() in PICTURES:
            return [read_pictures(path, given)]
        if not 0 < (size := path.stat().st_size) <= MAX_FILE_BYTES or not path.is_file():
            raise ImageError(f"has {size:,} bytes; the limits are 1 and {MAX_FILE_BYTES:,}")
        if (reader := _reader_of(path)) is None:
            raise ImageError("is not a .vol, .e2e, .img, .fda or DICOM file, or a picture")
        module, function = reader.split(".")
        return list(getattr(importlib.import_module(f"{__name__}.{module}"), function)(path, given))
    except ImageError as error:
        raise ImageError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from error
    except OSError as error:
        raise ImageError(f"{path}: {error.strerror or error}") from error
    except Exception as error:  # the parsers' errors share no narrower base
        raise ImageError(
            f"{path}: damaged, cut short, or not what its name says: {briefly(error)}"
        ) from error


def find_examinations(path: Path, given: Given) -> Iterator[Path]:
    """Each OCT file under a folder, and each folder of pictures that has no such file.

    A circle or a line is an examination by itself, so with those patterns each picture is one.
    """
    found = False
    for parent, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "masks")
        paths = [Path(parent, name) for name in sorted(names) if name[0] != "."]
        files = list(filter(_reader_of, paths))
        if not files and (pictures := pictures_in(Path(parent))):
            files = pictures if given.pattern in ("circle", "line") else [Path(parent)]
        found = found or bool(files)
        yield from files
    if not found:
        yield path


def _reader_of(path: Path) -> str | None:
    try:
        unlabelled_dicom = is_dicom(unlabelled_head(path))
    except OSError:  # so that reading it reports the cause
        unlabelled_dicom = True
    return _READERS.get(".dcm" if unlabelled_dicom else path.suffix.lower())


def read_circle(path: Path) -> Grey:
    """A circle scan for a classifier to learn from: a picture, or a device's file that has one."""
    if path.suffix.lower() in PICTURES:
        return read_scan(path)
    for scans in read(path, Given(mm_per_degree=_NOMINAL_MM_PER_DEGREE)):  # only to choose by size
        if scan := scans.usual_circle:
            return scan.from_temporal(scans.eye)
    raise ImageError(f"{path}: has no circle scan")
