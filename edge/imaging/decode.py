"""Turn an image file into upright RGB pixels, at reduced scale where the format allows."""

import io
import os
import stat
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from eyedge.errors import ImageError
from eyedge.imaging.fundus import Pixels
from eyedge.stages import stage

FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
MAX_FILE_BYTES = 512 * 2**20
MAX_PIXELS = 80_000_000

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

    `data` is its content, for one that has been read already.
    """

    @stage("decode")
    def __init__(self, path: Path, data: bytes | None = None) -> None:
        self.path = path
        self.data = read_file(path) if data is None else data
        try:
            self._image = Image.open(io.BytesIO(self.data), formats=FORMATS)
        except UnidentifiedImageError:
            raise ImageError(f"{path}: not a JPEG, PNG, TIFF, BMP or WebP image") from None
        except DAMAGE as error:
            raise ImageError(f"{path}: cannot be decoded: {error}") from error
        self.width, self.height = self._image.size
        check_size(path, self.width, self.height)
        self._scalable = self._image.format in ("JPEG", "MPO") and self._image.mode != "CMYK"

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def format(self) -> str:
        """What its content is, whatever its name says: one of `FORMATS`."""
        return "JPEG" if self._image.format == "MPO" else str(self._image.format)

    @property
    def is_plain_jpeg(self) -> bool:
        """Whether it is an upright, sequential YCbCr JPEG, which any decoder shows rightly."""
        image = self._image
        return (
            (image.format, image.mode) == ("JPEG", "RGB")
            and not image.info.get("progressive")
            and image.info.get("adobe_transform") != 0
            and image.getexif().get(ExifTags.Base.Orientation, 1) not in _ORIENTATIONS
        )

    def origin(self) -> tuple[str, datetime | None]:
        """The camera's model and the local time of exposure, as far as EXIF has them."""
        model, taken = "", None
        with suppress(*DAMAGE):
            exif = self._image.getexif()
            model = str(exif.get(ExifTags.Base.Model, "")).strip("\0 ")
            stamp = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal, "")
            taken = datetime.strptime(stamp, "%Y:%m:%d %H:%M:%S").astimezone()
        return model, taken

    def reduction_for(self, extent: int, wanted: int) -> int:
        """The largest factor on offer that keeps `wanted` of `extent` full-size pixels."""
        factors = (8, 4, 2) if self._scalable else ()
        return next((factor for factor in factors if extent >= wanted * factor), 1)

    @stage("decode")
    def decode(self, reduction: int) -> Pixels:
        """Decode upright, `reduction` times smaller than stored."""
        try:
            pixels = self._decode_jpeg(reduction) if self._scalable else self._decode_other()
            orientation = self._image.getexif().get(ExifTags.Base.Orientation, 1)
        except DAMAGE as error:
            raise ImageError(f"{self.path}: damaged or cut short: {error}") from error
        swap, rows, columns = _ORIENTATIONS.get(orientation, (False, 1, 1))
        return (pixels.transpose(1, 0, 2) if swap else pixels)[::rows, ::columns]

    def _decode_jpeg(self, reduction: int) -> Pixels:
        # Strict, because libjpeg otherwise paints missing data grey and only warns.
        pixels: Pixels = simplejpeg.decode_jpeg(
            self.data,
            min_width=-(-self.width // reduction),
            min_height=-(-self.height // reduction),
            strict=True,
        )
        return pixels

    def _decode_other(self) -> Pixels:
        if not self._image.has_transparency_data:
            return np.asarray(self._image.convert("RGB"))
        surround = Image.new("RGBA", self._image.size, "black")
        surround.alpha_composite(self._image.convert("RGBA"))
        return np.asarray(surround.convert("RGB"))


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
