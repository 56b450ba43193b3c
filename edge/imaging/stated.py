"""The patient and the eye that a file states, even when its picture cannot be used."""

import io
import os
from contextlib import suppress
from pathlib import Path

from eyedge.errors import ImageError
from eyedge.imaging.decode import ImageFile, read_file
from eyedge.imaging.files import is_dicom
from eyedge.imaging.origin import Origin


def stated_by(file: str | os.PathLike[str]) -> Origin:
    """Empty unless it is DICOM, and its header is whole as far as the eye."""
    if isinstance(file, ImageFile):
        return file.stated
    with suppress(Exception):  # pydicom's errors share no narrower base
        if is_dicom(data := read_file(Path(file))):
            return _in_header(data)
    return Origin()


def _in_header(data: bytes) -> Origin:
    from eyedge.imaging.dicom import Dicom  # pydicom takes as long to load as all the rest
    from eyedge.imaging.dicom_file import read_header

    header = read_header(io.BytesIO(data))
    try:
        return Dicom(header).origin
    except ImageError:  # it names both eyes
        del header.Laterality, header.ImageLaterality
        return Dicom(header).origin
