"""`Preprocess.resize` with x86 vector instructions, which Pillow does not use."""

import cykooz_resizer as simd
import numpy as np

from eyedge.imaging.fundus import Pixels
from eyedge.imaging.preprocess import Preprocess

_RGB = simd.PixelType.U8x3
_OPTIONS = {
    name: simd.ResizeOptions(simd.ResizeAlg.convolution(kernel))
    for name, kernel in (
        ("bilinear", simd.FilterType.bilinear),
        ("bicubic", simd.FilterType.catmull_rom),
    )
}


def fast_resize(preprocess: Preprocess, square: Pixels) -> Pixels:
    """Bring a padded crop to the network's size."""
    if len(square) == (side := preprocess.side):
        return square
    resizer = simd.Resizer()
    image = simd.ImageData(len(square), len(square), _RGB, square.tobytes())
    # Across and then down, as Pillow goes, so that rounding and clipping fall the same way.
    for height in (len(square), side):
        source, image = image, simd.ImageData(side, height, _RGB)
        resizer.resize(source, image, _OPTIONS[preprocess.filter])
    return np.frombuffer(image.get_buffer(), np.uint8).reshape(side, side, 3)
