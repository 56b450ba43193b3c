"""Turn an image file into upright RGB pixels, at reduced scale where the format allows."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import simplejpeg
from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError

from eyedge.errors import ImageError, briefly
from eyedge.imaging.colour import from_profile, is_srgb, to_srgb
from eyedge.imaging.files import is_dicom
from eyedge.imaging.fundus import Pixels
from eyedge.imaging.origin import Origin
from eyedge.stages import stage

FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
MAX_FILE_BYTES = 512 * 2**20
MAX_PIXELS = 80_000_000
MAX_SCANS = 100  # of a progressive JPEG, each of which passes over the whole picture
_MOST_PREVIEWS = 16

# EXIF orientation: whether to swap the axes, then the direction of rows and of columns.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
# What Pillow's readers and libjpeg-turbo raise for damaged data.
DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, Image.DecompressionBombError)


class ImageFile:
    """A file whose header has been read and checked, and whose pixels can be decoded.

    `data` is its content, for one that has been read already. `format` is what that is, whatever
    its name says: one of `FORMATS`, "HEIF" or "DICOM".
    """

    @stage("decode")
    def __init__(self, path: Path, data: bytes | None = None) -> None:
        self.path = path
        self.data = self._coded = read_file(path) if data is None else data
        self.stated = Origin()
        with self._naming_faults():
            if is_dicom(self.data):
                self._open_dicom()
            else:
                self._image = _open(self.data)
                self.format = "JPEG" if self._image.format == "MPO" else str(self._image.format)
                self.is_lossy = self.format in ("JPEG", "WEBP", "HEIF")
                self._is_dct = self.format == "JPEG"
            self.width, self.height = self._image.size
            check_size(path, self.width, self.height)
            if self._image.info.get("progressive") and self._coded.count(b"\xff\xda") > MAX_SCANS:
                raise ImageError(f"has more than the limit of {MAX_SCANS} progressive scans")
        self._scalable = self._is_dct and self._image.mode != "CMYK"

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def is_plain_jpeg(self) -> bool:
        """Whether it is an upright, sequential YCbCr JPEG, which any decoder shows rightly."""
        image = self._image
        return (
            (self.format, image.format, image.mode) == ("JPEG", "JPEG", "RGB")
            and not image.info.get("progressive")
            and image.info.get("adobe_transform") != 0
            and is_srgb(image.info.get("icc_profile"))
            and image.getexif().get(ExifTags.Base.Orientation, 1) not in _ORIENTATIONS
        )

    def origin(self) -> Origin:
        """What DICOM has `stated`, or else as much as EXIF has."""
        if self.format == "DICOM":
            return self.stated
        model, taken = "", None
        with suppress(*DAMAGE, OverflowError):
            exif = self._image.getexif()
            model = str(exif.get(ExifTags.Base.Model, "")).strip("\0 ")
            stamp = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal, "")
            taken = datetime.strptime(stamp, "%Y:%m:%d %H:%M:%S").astimezone()
        return Origin(model, taken)

    def reduction_for(self, extent: int, wanted: int) -> int:
        """The largest factor on offer that keeps `wanted` of `extent` full-size pixels."""
        factors = (8, 4, 2) if self._scalable else ()
        return next((factor for factor in factors if extent >= wanted * factor), 1)

    @stage("decode")
    def decode(self, reduction: int) -> Pixels:
        """Decode upright, `reduction` times smaller than stored."""
        with self._naming_faults():
            if self._is_dct:  # Pillow would paint missing data grey, so this checks CMYK too
                pixels = self._decode_jpeg(reduction if self._scalable else 8)
            if self._scalable:
                pixels = from_profile(pixels, self._image.info.get("icc_profile"))
            else:
                pixels = to_srgb(self._image)
            # DICOM has its own account of orientation, and ignores any in its JPEG.
            exif = {} if self.format == "DICOM" else self._image.getexif()
            orientation = exif.get(ExifTags.Base.Orientation, 1)
            swap, rows, columns = _ORIENTATIONS.get(orientation, (False, 1, 1))
        return (pixels.transpose(1, 0, 2) if swap else pixels)[::rows, ::columns]

    def _open_dicom(self) -> None:
        from eyedge.imaging.dicom import Dicom  # pydicom takes as long to load as all the rest

        dicom = Dicom.parse(self.data)
        check_size(self.path, *dicom.size)
        self.format, self.stated, self.is_lossy = "DICOM", dicom.origin, dicom.is_lossy
        self._coded, self._is_dct = dicom.jpeg() or b"", dicom.is_dct
        self._image = _open(self._coded) if self._coded else Image.fromarray(dicom.pixels())
        self._image.info["icc_profile"] = dicom.profile

    def _decode_jpeg(self, reduction: int) -> Pixels:
        # Strict, because libjpeg otherwise paints missing data grey and only warns.
        pixels: Pixels = simplejpeg.decode_jpeg(
            self._coded,
            min_width=-(-self.width // reduction),
            min_height=-(-self.height // reduction),
            strict=True,
        )
        return pixels

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except ImageError as error:
            raise ImageError(f"{self.path}: {str(error).removeprefix(f'{self.path}: ')}") from error
        except MemoryError:
            raise ImageError(f"{self.path}: there is not enough memory to decode it") from None
        except Exception as error:  # the parsers' errors share no narrower base
            raise ImageError(f"{self.path}: damaged or cut short: {briefly(error)}") from error


def _open(data: bytes) -> Image.Image:
    formats: tuple[str, ...] = FORMATS
    if data[4:8] == b"ftyp":
        import pi_heif

        pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
        formats = ("HEIF",)
    try:
        image = Image.open(io.BytesIO(data), formats=formats)
    except UnidentifiedImageError:
        raise ImageError("not a JPEG, PNG, TIFF, BMP, WebP, HEIC or DICOM image") from None
    except Image.DecompressionBombError:
        raise ImageError(f"has more than the limit of {MAX_PIXELS:,} pixels") from None
    # A camera's previews may follow, but one of the same size could be the other eye.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        first, width = image.tell(), image.width
        for number, page in enumerate(ImageSequence.Iterator(image)):
            if number > _MOST_PREVIEWS or (number != first and page.width >= width):
                raise ImageError("holds several pictures; the limit is 1")
        image.seek(first)
    return image


def check_size(name: object, width: int, height: int) -> None:
    """Refuse an image with no pixels or too many."""
    if not 0 < width * height <= MAX_PIXELS:
        raise ImageError(f"{name}: {width} x {height} pixels; the limits are 1 and {MAX_PIXELS:,}")


def read_file(path: Path) -> bytes:
    """The content of a regular file within the limit of size."""
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            os.scandir(path).close()
            raise ImageError(f"{path}: a folder with no photographs to screen")
        if not stat.S_ISREG(status.st_mode):
            raise ImageError(f"{path}: not a regular file")
        if status.st_size == 0:
            raise ImageError(f"{path}: the file is empty")
        if status.st_size > MAX_FILE_BYTES:
            raise ImageError(f"{path}: larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise ImageError(f"{path}: {error.strerror}") from error
    except ValueError as error:  # a name from a table may be one that no file can have
        raise ImageError(f"{path}: {error}") from error
