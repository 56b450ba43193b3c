"""A DICOM photograph: what its header says, and its picture."""

import io
import struct
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.pixels.processing import apply_color_lut
from pydicom.valuerep import DT

from eyedge.errors import ImageError
from eyedge.imaging.fundus import Pixels
from eyedge.imaging.origin import Origin, eye_named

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
_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_AS_RGB = b"\xff\xd8\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


class Dicom(NamedTuple):
    """A single colour or grey frame. pydicom's errors pass through, and share no base."""

    dataset: Any

    @classmethod
    def parse(cls, data: bytes) -> "Dicom":
        """Refuse what the header says is no colour photograph."""
        meta = pydicom.filereader.read_dataset(
            io.BytesIO(data[132:4096]), False, True, stop_when=lambda tag, *_: tag.group != 2
        )
        if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            raise ImageError("deflated DICOM is unsupported")  # pydicom inflates it with no limit
        dataset = pydicom.dcmread(io.BytesIO(data))
        if kind := _unsupported(dataset):
            raise ImageError(f"{kind} is unsupported")
        if "PixelData" not in dataset:
            raise ImageError("a DICOM file with no picture, or one that is cut short")
        if (frames := int(dataset.get("NumberOfFrames") or 1)) != 1:
            raise ImageError(f"has {frames} frames; the limit is 1")
        return cls(dataset)

    @property
    def size(self) -> tuple[int, int]:
        return int(self.dataset.Columns), int(self.dataset.Rows)

    @property
    def is_lossy(self) -> bool:
        return self.is_dct or bool(self.dataset.get("LossyImageCompression") == "01")

    @property
    def is_dct(self) -> bool:
        return self.dataset.file_meta.TransferSyntaxUID in _JPEG[:2]

    @property
    def profile(self) -> bytes | None:
        return bytes(self.dataset.get("ICCProfile") or b"") or None

    @property
    def origin(self) -> Origin:
        get, taken = self.dataset.get, None
        stamp = get("AcquisitionDateTime") or f"{get('ContentDate')}{get('ContentTime')}"
        with suppress(ValueError, OverflowError):
            taken = datetime.fromisoformat(DT(str(stamp)).isoformat()).astimezone()
        eyes = {eye_named(str(get(name) or "")) for name in ("ImageLaterality", "Laterality")}
        if len(eyes := eyes - {None}) > 1:
            raise ImageError("says that it is of the right eye, and also of the left")
        model, patient = (str(get(n) or "").strip() for n in ("ManufacturerModelName", "PatientID"))
        return Origin(model, taken, next(iter(eyes), None), patient or None)

    def jpeg(self) -> bytes | None:
        """The frame as a JPEG file, which is then decoded and checked like any other."""
        if self.dataset.file_meta.TransferSyntaxUID not in _JPEG:
            return None
        frame = next(generate_frames(self.dataset.PixelData, number_of_frames=1))
        # With no marker of its own, a decoder would take RGB samples for YCbCr.
        unmarked = b"JFIF" not in frame[:64] and b"Adobe" not in frame[:64]
        is_rgb = self.dataset.PhotometricInterpretation == "RGB"
        return _AS_RGB + frame[2:] if is_rgb and unmarked else frame

    def pixels(self) -> Pixels:
        """8-bit RGB or grey. pydicom masks the spare bits, and turns YBR into RGB."""
        dataset, kind = self.dataset, self.dataset.PhotometricInterpretation
        if (coded := _coded_size(dataset)) not in (None, self.size):
            raise ImageError(f"its header says {self.size} pixels, and its picture has {coded}")
        stored, bits = dataset.pixel_array, int(dataset.BitsStored)
        if stored.dtype.kind != "u":
            raise ImageError("has signed pixels, as no photograph does")
        if kind == "PALETTE COLOR":
            stored = apply_color_lut(stored, dataset)
            bits = 8 * stored.itemsize
        levels = np.asarray(stored >> max(0, bits - 8), np.uint8)
        return 255 - levels if kind == "MONOCHROME1" else levels


def _coded_size(dataset: Any) -> tuple[int, int] | None:
    """A decoder believes the size in the compressed frame, whatever limit the header has met."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in (*uid.JPEG2000TransferSyntaxes, *uid.JPEGLSTransferSyntaxes):
        return None
    frame = next(generate_frames(dataset.PixelData, number_of_frames=1))
    if syntax in uid.JPEG2000TransferSyntaxes:
        return Image.open(io.BytesIO(frame), formats=["JPEG2000"]).size
    height, width = struct.unpack_from(">HH", frame, frame.index(b"\xff\xf7") + 5)
    return width, height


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
