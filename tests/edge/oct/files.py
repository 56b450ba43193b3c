"""Write each maker's kind of file, from its published or reverse-engineered layout."""

import io
import struct

import numpy as np
import pydicom
from PIL import Image
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

INVALID = np.finfo(np.float32).max
DEPTH = 0.00387


def _reflectance(pixels):
    """What Heidelberg's viewer shows as those grey levels."""
    return (np.exp(pixels / 255 * 8.285 - 8.3) - 2.44e-4).clip(1e-9).astype("<f4")


def boundaries_of(mask):
    """ILM, BM and RNFL, as rows, from a drawn scan's mask."""
    ilm = (mask > 0).argmax(axis=0)
    return [ilm, (mask == 4).argmax(axis=0), ilm + (mask == 1).sum(axis=0)]


def vol(scans, pattern=2, eye="OD", patient="P1"):
    """Each scan is its pixels, its start and end (a circle's centre), and its boundaries."""
    rows, columns = scans[0][0].shape
    size = 256 + 3 * 4 * columns
    data = struct.pack(
        "<12s3I3d2I2dId4sQiI",
        b"HSF-OCT-103",
        columns,
        len(scans),
        rows,
        0.0147,
        0,
        DEPTH,
        8,
        8,
        0.01,
        0.01,
        30,
        0,
        eye.encode(),
        131286184975148300,
        pattern,
        size,
    )
    data += struct.pack("<32xI24sdI24xd", 1, patient.encode(), 25569, 1, 42746)
    data = data.ljust(2048 + 64, b"\0")
    for pixels, start, end, lines in scans:
        head = struct.pack("<12sI4d2I", b"HSF-BS-103", size, *start, *end, len(lines), 256)
        head = head.ljust(256, b"\0") + np.nan_to_num(np.array(lines, "<f4"), nan=INVALID).tobytes()
        data += head.ljust(size, b"\0") + _reflectance(pixels).tobytes()
    return data


def e2e(series):
    """Each series is an eye's letter and one circle scan of 12 degrees, with its boundaries."""
    from eyepy.io.he.e2e_format import Bscan

    order = np.argsort(Bscan.LUT)
    entries = [(-1, -1, -1, 9, struct.pack("<31s66sI1s25s", b"A", b"B", 0, b"F", b"P1"))]
    for number, (eye, pixels, lines) in enumerate(series, 1):
        rows, columns = pixels.shape
        start = -6 if eye == "R" else 6
        meta = struct.pack(
            "<3I4f8xf20x4I2f", 0, rows, columns, start + 15, 0, 0, 0, DEPTH, columns, 1, 0, 2, 15, 0
        )
        levels = order[np.searchsorted(Bscan.LUT[order], _reflectance(pixels))].astype("<u2")
        image = struct.pack("<5I", 2 * levels.size, 35652097, levels.size, rows, columns)
        entries += [
            (1, number, -1, 11, bytes(14) + eye.encode()),
            (1, number, 2, 10004, meta.ljust(256, b"\0")),
            (1, number, 2, 2**30, image + levels.tobytes()),
        ]
        for name, line in enumerate(lines):
            head = struct.pack("<4I20x", 0, name, 0, columns)
            entries.append((1, number, 2, 10019, head + np.array(line, "<f4").tobytes()))
    at, folders, contents = 36 + 52 + 52 + 44 * len(entries), b"", b""
    for *ids, kind, body in entries:
        own = struct.pack("<4iHHII", 1, *ids, 1, 0, kind, 0)
        folders += struct.pack("<4I", 0, at + len(contents), len(body), 0) + own
        contents += struct.pack("<12s5I", b"MDbData", 0, 0, 0, len(body), 0) + own + body
    heads = struct.pack("<12sI20x", b"CMDb", 100)
    heads += 2 * struct.pack("<12sI20x4I", b"MDbDir", 100, len(entries), 88, 0, 0)
    return heads + folders + contents


def fda(pictures, lines, eye=1, size=(6.0, 5.0, 2.6)):
    """A cube. `lines` has rows shaped (scans, columns), by the number of each boundary."""
    rows, columns = pictures[0].shape
    images = struct.pack("<B8x3I4x", 2, columns, rows, len(pictures))
    for pixels in pictures:
        Image.fromarray(pixels).save(coded := io.BytesIO(), "JPEG2000")
        images += struct.pack("<I", coded.tell()) + coded.getvalue()
    chunks = [
        ("@PATIENT_INFO_02", b"P1".ljust(615, b"\0")),
        ("@CAPTURE_INFO_02", struct.pack("<B105x6H", eye, 2020, 1, 2, 3, 4, 5)),
        ("@PARAM_SCAN_04", struct.pack("<12x3d", *size).ljust(62, b"\0")),
        ("@IMG_JPEG", images),
    ]
    for number, depths in lines.items():
        heights = (rows - np.array(depths)[::-1]).astype("<u2")
        head = struct.pack(
            "<20sH3I", b"MULTILAYERS_%d" % number, 0, columns, len(pictures), heights.nbytes
        )
        chunks.append(("@CONTOUR_INFO", head + heights.tobytes() + bytes(32)))
    parts = (
        bytes([len(n)]) + n.encode() + struct.pack("<I", len(body)) + body for n, body in chunks
    )
    return b"FOCTFDA" + struct.pack("<2I", 2, 1000) + b"".join(parts) + b"\0"


def item(**fields):
    dataset = Dataset()
    dataset.update(fields)
    return dataset


def dicom(pictures, spacing, frames=(), syntax=uid.ExplicitVRLittleEndian, coded=(), **fields):
    """`frames` are each B-scan's own functional groups, and `coded` their compressed pixels."""
    volume = np.array(pictures)
    dataset = item(SOPClassUID=uid.OphthalmicTomographyImageStorage, Modality="OPT", PatientID="P1")
    dataset.set_pixel_data(volume, "MONOCHROME2", 8 * volume.itemsize)
    dataset.file_meta.TransferSyntaxUID = syntax
    if coded:
        dataset.PixelData = encapsulate(coded)
    if spacing:
        measures = item(PixelSpacing=[f"{mm:.8g}" for mm in spacing], SliceThickness=0.1)
        dataset.SharedFunctionalGroupsSequence = [item(PixelMeasuresSequence=[measures])]
    dataset.PerFrameFunctionalGroupsSequence = list(frames)
    dataset.update(fields)
    pydicom.dcmwrite(file := io.BytesIO(), dataset, enforce_file_format=True)
    return file.getvalue()
