"""A DICOM photograph: what its header says, and its picture."""

import io
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from pydicom import uid
from pydicom.pixels.processing import apply_color_lut
from pydicom.valuerep import DT

from eyedge.errors import ImageError
from eyedge.imaging.dicom_file import (
    DCT,
    coded_frames,
    frame_count,
    frames,
    open_dataset,
    stated_eye,
)
from eyedge.imaging.fundus import Pixels
from eyedge.imaging.origin import Origin

_PHOTOGRAPHS = ("OP", "XC", "OT", "ES", "")
_UNSUPPORTED = {  # by a value of ImageType
    "REDFREE": "a red-free photograph",
    "RED": "a photograph in red light",
    "BLUE": "a photograph in blue light",
    "FA": "a fluorescein angiogram",
    "ICG": "an indocyanine green angiogram",
    "MONTAGE": "a montage",
}
_WIDE_FIELD_CLASSES = (
    uid.WideFieldOphthalmicPhotographyStereographicProjectionImageStorage,
    uid.WideFieldOphthalmicPhotography3DCoordinatesImageStorage,
)
_WIDEST_DEGREES = 100
_AS_RGB = b"\xff\xd8\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


class Dicom(NamedTuple):
    """A single colour or grey frame. pydicom's errors pass through, and share no base."""

    dataset: Any

    @classmethod
    def parse(cls, data: bytes) -> "Dicom":
        """Refuse what the header says is no colour photograph."""
        dataset = open_dataset(io.BytesIO(data))
        if kind := _unsupported(dataset):
            raise ImageError(f"{kind} is unsupported")
        if "PixelData" not in dataset:
            raise ImageError("a DICOM file with no picture, or one that is cut short")
        if (count := frame_count(dataset)) != 1:
            raise ImageError(f"has {count} frames; the limit is 1")
        return cls(dataset)

    @property
    def size(self) -> tuple[int, int]:
        return int(self.dataset.Columns), int(self.dataset.Rows)

    @property
    def is_lossy(self) -> bool:
        return self.is_dct or bool(self.dataset.get("LossyImageCompression") == "01")

    @property
    def is_dct(self) -> bool:
        return self.dataset.file_meta.TransferSyntaxUID in DCT

    @property
    def profile(self) -> bytes | None:
        return bytes(self.dataset.get("ICCProfile") or b"") or None

    @property
    def origin(self) -> Origin:
        get, taken = self.dataset.get, None
        stamp = get("AcquisitionDateTime") or f"{get('ContentDate')}{get('ContentTime')}"
        with suppress(ValueError, OverflowError):
            stated = datetime.fromisoformat(DT(str(stamp)).isoformat())
            if not stated.tzinfo and (offset := get("TimezoneOffsetFromUTC")):
                stated = stated.replace(tzinfo=datetime.strptime(str(offset), "%z").tzinfo)
            taken = stated.astimezone()
        model, patient = (str(get(n) or "").strip() for n in ("ManufacturerModelName", "PatientID"))
        return Origin(model, taken, stated_eye(self.dataset), patient or None)

    def jpeg(self) -> bytes | None:
        """A lossy frame as a JPEG file, which is then decoded and checked like any other."""
        if not self.is_dct:
            return None
        (frame,) = coded_frames(self.dataset)
        # With no marker of its own, a decoder would take RGB samples for YCbCr.
        unmarked = b"JFIF" not in frame[:64] and b"Adobe" not in frame[:64]
        is_rgb = self.dataset.PhotometricInterpretation == "RGB"
        return _AS_RGB + frame[2:] if is_rgb and unmarked else frame

    def pixels(self) -> Pixels:
        """8-bit RGB or grey."""
        dataset, kind = self.dataset, self.dataset.PhotometricInterpretation
        (stored,), bits = frames(dataset), int(dataset.BitsStored)
        if kind == "PALETTE COLOR":
            stored = apply_color_lut(stored, dataset)
            bits = dataset.RedPaletteColorLookupTableDescriptor[2]  # which may not fill a word
        levels = np.asarray(stored >> max(0, bits - 8), np.uint8)
        return 255 - levels if kind == "MONOCHROME1" else levels


def _unsupported(dataset: Any) -> str | None:
    if (modality := str(dataset.get("Modality") or "")) not in _PHOTOGRAPHS:
        other = f"DICOM of modality {modality!r}"
        return "an OCT scan, which `eyedge oct` reads," if modality == "OPT" else other
    degrees = float(dataset.get("HorizontalFieldOfView") or 0)
    if dataset.get("SOPClassUID") in _WIDE_FIELD_CLASSES or degrees >= _WIDEST_DEGREES:
        return "an ultra-widefield image"
    if dataset.get("ContrastBolusAgentSequence"):
        return "an angiogram"
    values = list(dataset.get("ImageType") or [])[2:]
    return next((kind for value, kind in _UNSUPPORTED.items() if value in values), None)
