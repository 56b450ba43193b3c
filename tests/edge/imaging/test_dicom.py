"""Known colours in each of DICOM's less common codings, and what pydicom alone lets pass."""

import io
from datetime import datetime, timezone
from pathlib import Path

import jpeg_ls
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import get_decoder

from eyedge.errors import ImageError
from eyedge.imaging.decode import ImageFile
from tests.edge.imaging.formats import JPEG, WRITERS, dicom, lossless_jpeg, pillow

COLOURS = np.uint8([[200, 80, 30], [20, 180, 60], [40, 50, 220], [255, 255, 255]])
INDICES = np.tile(np.arange(4, dtype=np.uint8).repeat(8), (16, 1))
BARS = COLOURS[INDICES]
YBR = np.asarray(Image.fromarray(BARS).convert("YCbCr"))
LOSSLESS = lossless_jpeg(BARS)


def _open(data):
    return ImageFile(Path("eye.dcm"), data)


def _edited(data, edit):
    edit(dataset := pydicom.dcmread(io.BytesIO(data)))
    dataset.save_as(file := io.BytesIO())
    return file.getvalue()


def _palette(bits, entries):
    tables = {}
    for name, table in zip(("Red", "Green", "Blue"), entries.T, strict=True):
        tables[f"{name}PaletteColorLookupTableDescriptor"] = [4, 0, bits]
        tables[f"{name}PaletteColorLookupTableData"] = table.tobytes()
    kind = {"PhotometricInterpretation": "PALETTE COLOR", "SamplesPerPixel": 1}
    return dicom(BARS, INDICES.tobytes(), uid.ImplicitVRLittleEndian, **kind, **tables)


def _as_ybr(content, syntax=uid.ExplicitVRLittleEndian, kind="YBR_FULL"):
    return dicom(BARS, content, syntax, PhotometricInterpretation=kind)


CODINGS = {
    "RLE": _edited(dicom(BARS), lambda dataset: dataset.compress(uid.RLELossless)),
    "big-endian": dicom(BARS, syntax=uid.ExplicitVRBigEndian),
    "YBR 4:2:2": _as_ybr(YBR.reshape(-1, 6)[:, [0, 3, 1, 2]].tobytes(), kind="YBR_FULL_422"),
    "palette": _palette(16, COLOURS * np.uint16(257)),
    "palette of bytes in words": _palette(8, COLOURS.astype(np.uint16)),
    "extended JPEG": dicom(
        BARS, pillow("JPEG", quality=99, subsampling=0)(BARS), uid.JPEGExtended12Bit
    ),
    "lossless JPEG": dicom(BARS, LOSSLESS, uid.JPEGLosslessSV1),
    "lossless JPEG of YBR": _as_ybr(lossless_jpeg(YBR), uid.JPEGLossless),
    "JPEG 2000 of YBR": _as_ybr(pillow("JPEG2000", no_jp2=True, mct=0)(YBR), uid.JPEG2000),
    "JPEG-LS of YBR": _as_ybr(bytes(jpeg_ls.encode_array(YBR)), uid.JPEGLSNearLossless),
}


@pytest.mark.parametrize("name", CODINGS)
def test_each_coding_gives_the_known_colours(name):
    assert np.abs(_open(CODINGS[name]).decode(1) - BARS.astype(int)).max() <= 3


@pytest.mark.parametrize("name", ["jpeg-2000.dcm", "jpeg-ls.dcm"])
def test_another_decoder_on_the_machine_is_not_used(monkeypatch, name):
    data = WRITERS[name](BARS)
    decoder = get_decoder(pydicom.dcmread(io.BytesIO(data)).file_meta.TransferSyntaxUID)
    installed = {"gdcm": lambda *_: YBR.tobytes()} | decoder._available
    monkeypatch.setattr(decoder, "_available", installed)
    assert np.array_equal(_open(data).decode(1), BARS)


def _two_frames(dataset):
    dataset.PixelData = encapsulate([JPEG(BARS), JPEG(BARS[:, ::-1].copy())])


FAULTS = {
    "cut short": dicom(BARS, LOSSLESS[:-200] + b"\xff\xd9", uid.JPEGLosslessSV1),
    "holds 2 frames": _edited(WRITERS["jpeg.dcm"](BARS), _two_frames),
    "12-bit RGB as JPEG Extended .* is unsupported": dicom(
        BARS, JPEG(BARS), uid.JPEGExtended12Bit, BitsAllocated=16, BitsStored=12
    ),
    "16-bit RGB as JPEG 2000 .* is unsupported": dicom(BARS.astype(np.uint16), b"00", uid.JPEG2000),
    "as MPEG2 .* is unsupported": dicom(BARS, b"00", uid.MPEG2MPML),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_what_cannot_be_decoded_whole_is_named(cause):
    with pytest.raises(ImageError, match=f"eye.dcm: .*{cause}"):
        _open(FAULTS[cause]).decode(1)


@pytest.mark.parametrize(
    "stamp",
    [
        {"ContentDate": "20250301", "ContentTime": "174500", "TimezoneOffsetFromUTC": "+0545"},
        {"AcquisitionDateTime": "20250301070000-0500", "TimezoneOffsetFromUTC": "+0545"},
    ],
)
def test_the_time_of_exposure_is_in_the_zone_that_the_file_states(stamp):
    taken = _open(dicom(BARS, **stamp)).origin().taken
    assert taken == datetime(2025, 3, 1, 12, tzinfo=timezone.utc)
