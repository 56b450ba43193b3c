"""The patient and the eye that a file states, even when its picture cannot be used."""

import io
import os
from contextlib import suppress
from pathlib import Path

from eyedge.errors import ImageError
from eyedge.imaging.decode import ImageFile, read_file
from eyedge.imaging.files import is_dicom
from eyedge.imaging.origin import Origin

_LAST_GROUP = 0x0020  # which has the eye


def stated_by(file: str | os.PathLike[str]) -> Origin:
    """Empty unless it is DICOM, and its header is whole as far as the eye."""
    if isinstance(file, ImageFile):
        return file.stated
    with suppress(Exception):  # pydicom's errors share no narrower base
        if is_dicom(data := read_file(Path(file))):
            return _in_header(data)
    return Origin()


def _in_header(data: bytes) -> Origin:
    from pydicom.filereader import read_dataset  # as slow to load as all the rest

    from eyedge.imaging.dicom import Dicom

    (stream := io.BytesIO(data)).seek(132)
    meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if (syntax := meta.TransferSyntaxUID).is_deflated:
        return Origin()
    coding = syntax.is_implicit_VR, syntax.is_little_endian
    header = read_dataset(stream, *coding, stop_when=lambda tag, *_: tag.group > _LAST_GROUP)
    if not stream.read(1):  # half of an ID could be another patient's
        return Origin()
    try:
        return Dicom(header).origin
    except ImageError:  # it names both eyes
        del header.Laterality, header.ImageLaterality
        return Dicom(header).origin
