"""One photograph, as each kind of file. A writer takes RGB pixels and gives bytes."""

import io
import struct
from pathlib import Path

import cv2
import jpeg_ls
import numpy as np
from PIL import Image, ImageCms
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

HEIC = Path(__file__).with_name("retina.heic")  # the sample at 700 px


def pillow(kind, mode="RGB", **options):
    def write(pixels):
        Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), kind, **options)
        return file.getvalue()

    return write


def sixteen_bits(suffix):
    return lambda pixels: cv2.imencode(suffix, pixels[..., ::-1] * np.uint16(257))[1].tobytes()


def with_swapped_primaries(kind, **options):
    """Blue is stored first and red last, and only the profile says so."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    return lambda pixels: pillow(kind, icc_profile=profile, **options)(pixels[..., ::-1].copy())


def dicom(pixels, content=None, syntax=uid.ExplicitVRLittleEndian, **attributes):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID = uid.OphthalmicPhotography8BitImageStorage
    dataset.Modality = "OP"
    dataset.set_pixel_data(np.ascontiguousarray(pixels), "RGB", 8 * pixels.itemsize)
    dataset.file_meta.TransferSyntaxUID = syntax
    if content:
        dataset.PixelData = encapsulate([content]) if syntax.is_compressed else content
    for name, value in attributes.items():
        setattr(dataset, name, value)
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def _in_dicom(write, syntax=uid.ExplicitVRLittleEndian, **attributes):
    return lambda pixels: dicom(pixels, write(pixels), syntax, **attributes)


def _ybr(pixels):
    return np.asarray(Image.fromarray(pixels).convert("YCbCr")).tobytes()


def _twelve_bits(pixels):
    spare = np.random.default_rng(0).integers(16, size=pixels.shape, dtype=np.uint16) << 12
    return dicom(pixels.astype(np.uint16) * 16 | spare, BitsStored=12, HighBit=11)


def _unmarked_rgb_jpeg(pixels):
    data = pillow("JPEG", quality=98, keep_rgb=True)(pixels)
    start = data.index(b"\xff\xee")
    data = data[:start] + data[start + 2 + struct.unpack_from(">H", data, start + 2)[0] :]
    for named, numbered in (b"R\x11\0G\x11\0B", b"\1\x11\0\2\x11\0\3"), (b"R\0G\0B", b"\1\0\2\0\3"):
        assert named in data
        data = data.replace(named, numbered, 1)
    return data


def lossless_jpeg(pixels):
    """Each 8-bit sample is predicted from its left. Every Huffman code has 4 bits."""
    samples = np.atleast_3d(pixels).astype(int)
    rows, columns, planes = samples.shape
    differences = np.diff(samples, axis=1, prepend=0)
    differences[:, 0] = np.diff(samples[:, 0], axis=0, prepend=128)
    bits = ""
    for each in differences.ravel().tolist():
        size = abs(each).bit_length()
        bits += f"{size:04b}" + f"{(each - (each < 0)) & 511:09b}"[9 - size :]
    bits += "1" * (-len(bits) % 8)
    coded = int(bits, 2).to_bytes(len(bits) // 8, "big").replace(b"\xff", b"\xff\0")
    named = [bytes([number]) for number in range(1, planes + 1)]
    segments = {
        b"\xc3": struct.pack(">BHHB", 8, rows, columns, planes) + b"\x11\0".join([*named, b""]),
        b"\xc4": bytes([0, 0, 0, 0, 9, *[0] * 12, *range(9)]),
        b"\xda": bytes([planes]) + b"\0".join([*named, b""]) + b"\1\0\0",
    }
    head = (b"\xff" + k + struct.pack(">H", len(v) + 2) + v for k, v in segments.items())
    return b"\xff\xd8" + b"".join(head) + coded + b"\xff\xd9"


JPEG = pillow("JPEG", quality=95)
WRITERS = {
    "baseline.JPG": JPEG,
    "progressive.jpeg": pillow("JPEG", quality=95, progressive=True),
    "cmyk.jpg": pillow("JPEG", "CMYK", quality=95),
    "profile.jpg": with_swapped_primaries("JPEG", quality=98, subsampling=0),
    "profile.png": with_swapped_primaries("PNG"),
    "alpha.png": pillow("PNG", "RGBA"),
    "16-bit.png": sixteen_bits(".png"),
    "16-bit.tif": sixteen_bits(".tif"),
    "lzw.tiff": pillow("TIFF", compression="tiff_lzw"),
    "plain.bmp": pillow("BMP"),
    "lossy.webp": pillow("WEBP", quality=95),
    "really-png.jpg": pillow("PNG"),
    "jpeg-with-no-suffix": JPEG,
    "IM000001": dicom,
    "1.2.840.99.7": _in_dicom(lambda pixels: None, uid.ImplicitVRLittleEndian),
    "ybr.dcm": _in_dicom(_ybr, PhotometricInterpretation="YBR_FULL"),
    "planar.dcm": _in_dicom(lambda p: p.transpose(2, 0, 1).tobytes(), PlanarConfiguration=1),
    "12-bit.dcm": _twelve_bits,
    "jpeg.dcm": _in_dicom(JPEG, uid.JPEGBaseline8Bit, PhotometricInterpretation="YBR_FULL_422"),
    "jpeg-called-rgb.dcm": _in_dicom(JPEG, uid.JPEGBaseline8Bit),
    "rgb-jpeg.dcm": _in_dicom(_unmarked_rgb_jpeg, uid.JPEGBaseline8Bit),
    "jpeg-2000.dcm": _in_dicom(
        pillow("JPEG2000", no_jp2=True, mct=1),
        uid.JPEG2000Lossless,
        PhotometricInterpretation="YBR_RCT",
    ),
    "jpeg-ls.dcm": _in_dicom(lambda p: bytes(jpeg_ls.encode_array(p)), uid.JPEGLSLossless),
}
