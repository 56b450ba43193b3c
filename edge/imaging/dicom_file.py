"""Any DICOM image, a photograph or OCT, with the checks that pydicom leaves to its caller.

pydicom's own errors pass through, and share no base.
"""

import io
import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import pydicom
import simplejpeg
from numpy.typing import NDArray
from PIL import Image
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.filereader import read_dataset, read_preamble
from pydicom.pixels.processing import convert_color_space
from pydicom.pixels.utils import iter_pixels

from eyedge.errors import ImageError
from eyedge.imaging.origin import Eye, eye_named

_GROUP_OF_THE_EYE = 0x0020
DCT = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_JPEG = (*DCT, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000)
# pydicom would take the first decoder that is installed, and they differ over colour.
_PLUGINS = {
    **dict.fromkeys(uid.UncompressedTransferSyntaxes, ""),
    **dict.fromkeys(_JPEG_2000, "pillow"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    uid.RLELossless: "pydicom",
}


def open_dataset(file: BinaryIO, defer_size: str | None = None) -> Any:
    """Values above `defer_size` are read when they are used, from the file of that name."""
    _read_syntax(file)
    file.seek(0)
    return pydicom.dcmread(file, defer_size=defer_size)


def read_header(file: BinaryIO) -> Any:
    """The attributes as far as the patient and the eye. What follows may be damaged."""
    syntax = _read_syntax(file)
    coding = syntax.is_implicit_VR, syntax.is_little_endian
    header = read_dataset(file, *coding, stop_when=lambda tag, *_: tag.group > _GROUP_OF_THE_EYE)
    if not file.read(1):  # half of an ID could be another patient's
        raise ImageError("its header is cut short")
    return header


def frame_count(dataset: Any) -> int:
    """As the header states it."""
    return int(dataset.get("NumberOfFrames") or 1)


def stated_eye(dataset: Any, of_frames: Iterable[object] = ()) -> Eye | None:
    """The one eye that the image, its series and its frames name."""
    codes = (dataset.get("ImageLaterality"), dataset.get("Laterality"), *of_frames)
    if len(eyes := {eye_named(str(code or "")) for code in codes} - {None}) > 1:
        raise ImageError("says that it is of the right eye, and also of the left")
    return next(iter(eyes), None)


def coded_frames(dataset: Any) -> list[bytes]:
    """Each compressed frame."""
    _check_coding(dataset)
    coded = list(generate_frames(dataset.PixelData, number_of_frames=frame_count(dataset)))
    _check_count(dataset, len(coded))
    return coded


def frames(dataset: Any) -> list[NDArray[Any]]:
    """Each frame as unsigned grey, palette indices or RGB, with any spare bits cleared."""
    _check_coding(dataset)
    syntax, stated = dataset.file_meta.TransferSyntaxUID, (dataset.Columns, dataset.Rows)
    coded = coded_frames(dataset) if syntax.is_compressed else []
    for frame in coded if syntax != uid.RLELossless else ():
        if (size := _coded_size(syntax, frame)) != stated:
            raise ImageError(f"its header says {stated} pixels, and its picture has {size}")
    decoded = list(
        _jpeg_frames(dataset, coded)
        if syntax in _JPEG
        else iter_pixels(dataset, decoding_plugin=_PLUGINS[syntax])
    )
    _check_count(dataset, len(decoded))
    return decoded


def _read_syntax(file: BinaryIO) -> Any:
    read_preamble(file, False)
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if (syntax := meta.get("TransferSyntaxUID")) == uid.DeflatedExplicitVRLittleEndian:
        raise ImageError("deflated DICOM is unsupported")  # pydicom inflates it with no limit
    return syntax


def _check_coding(dataset: Any) -> None:
    if dataset.get("PixelRepresentation"):
        raise ImageError("has signed pixels, as no photograph or OCT scan does")
    syntax, kind = dataset.file_meta.TransferSyntaxUID, dataset.PhotometricInterpretation
    shallow = (
        syntax in _JPEG
        or kind.startswith("YBR")
        or (syntax in _JPEG_2000 and dataset.SamplesPerPixel > 1)
    )
    if syntax not in (*_JPEG, *_PLUGINS) or (shallow and dataset.BitsStored > 8):
        raise ImageError(f"{dataset.BitsStored}-bit {kind} as {syntax.name} is unsupported")


def _check_count(dataset: Any, found: int) -> None:
    if found != (stated := frame_count(dataset)):
        raise ImageError(f"holds {found} frames, and its header says {stated}")


def _coded_size(syntax: str, frame: bytes) -> tuple[int, int]:
    """A decoder believes the size in the compressed frame, whatever limit the header has met."""
    if syntax not in uid.JPEGLSTransferSyntaxes:
        return Image.open(io.BytesIO(frame), formats=["JPEG", "JPEG2000"]).size
    height, width = struct.unpack_from(">HH", frame, frame.index(b"\xff\xf7") + 5)
    return width, height


def _jpeg_frames(dataset: Any, coded: Iterable[bytes]) -> Iterator[NDArray[Any]]:
    """Strictly, since pydicom's decoders paint missing data grey."""
    is_grey, kind = dataset.SamplesPerPixel == 1, dataset.PhotometricInterpretation
    for frame in coded:
        samples = simplejpeg.decode_jpeg(frame, "GRAY" if is_grey else "RGB", strict=True)
        if kind.startswith("YBR") and dataset.file_meta.TransferSyntaxUID not in DCT:
            samples = convert_color_space(samples, kind, "RGB")  # lossless samples come as stored
        yield samples[..., 0] if is_grey else samples
