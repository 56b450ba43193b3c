"""The definition of preprocessing. Training, calibration and every back end are held to it."""

from typing import Annotated, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from eyedge.imaging.disc import CROP
from eyedge.imaging.fundus import Pixels

Subject = Literal["fundus", "disc", "circle"]
"""What a picture is of: the whole fundus, its optic disc, or an OCT circle scan around that."""

_Mean = Annotated[float, msgspec.Meta(ge=0, le=1)]
_Deviation = Annotated[float, msgspec.Meta(gt=0, le=1)]


class Preprocess(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How a fundus crop becomes one network's input.

    The crop is centred on a black square, resized to `side` with Pillow's antialiased `filter`,
    rounded to 8 bits, scaled to 0..1, and normalised per RGB channel.
    """

    side: Annotated[int, msgspec.Meta(ge=32, le=2048)]
    filter: Literal["bilinear", "bicubic"]
    mean: tuple[_Mean, _Mean, _Mean]
    std: tuple[_Deviation, _Deviation, _Deviation]

    def __call__(self, crop: Pixels) -> NDArray[np.float32]:
        """Return the input tensor, shaped (1, 3, side, side)."""
        return self.normalise(self.resize(pad_square(crop)))

    def resize(self, square: Pixels) -> Pixels:
        """Bring a padded crop to this network's size."""
        resampling = Image.Resampling[self.filter.upper()]
        return np.asarray(Image.fromarray(square).resize((self.side, self.side), resampling))

    def normalise(self, pixels: Pixels) -> NDArray[np.float32]:
        """Turn resized pixels into the input tensor."""
        tensor = np.ascontiguousarray(pixels.transpose(2, 0, 1), dtype=np.float32)
        gain, offset = self.affine()
        tensor *= gain[:, None, None]
        tensor += offset[:, None, None]
        return tensor[None]

    def affine(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Normalisation as `pixel * gain + offset`, per channel."""
        mean, std = np.array(self.mean), np.array(self.std)
        return (1 / (255 * std)).astype(np.float32), (-mean / std).astype(np.float32)


def side_needed(preprocess: Preprocess, view: Subject) -> int:
    """How many pixels across a source are worth decoding, for a network with that view."""
    return round(preprocess.side / CROP) if view == "disc" else preprocess.side


def pad_square(crop: Pixels) -> Pixels:
    """Centre a crop on a black square. An odd pixel of padding goes below or to the right."""
    height, width = crop.shape[:2]
    side = max(height, width)
    top, left = (side - height) // 2, (side - width) // 2
    square = np.zeros((side, side, 3), np.uint8)
    square[top : top + height, left : left + width] = crop
    return square
