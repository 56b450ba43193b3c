"""The definition of how a B-scan goes through a segmentation network, and becomes a mask."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Annotated, Literal

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray

from eyedge.imaging import Pixels
from eyedge.oct.legend import Mask

Grey = NDArray[np.uint8]
"""A B-scan, shaped (rows, columns), with the vitreous at the top."""

Tensor = NDArray[np.float32]
Forward = Callable[[Tensor], Tensor]
"""From an input shaped (1, 1, height, width) to logits shaped (1, classes, rows, columns)."""

Pitch = tuple[float, float]
"""Millimetres from one row to the next, and from one column to the next."""

Length = Annotated[int, msgspec.Meta(ge=16, le=2048)]
_Spacing = Annotated[float, msgspec.Meta(ge=0.001, le=0.1)]


class Feed(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The network takes `height` by `width` pixels: the whole scan stretched, or tiles of it.

    Tiles are cut as nnU-Net cuts them, after resampling to `spacing` if there is one. The logits
    are averaged over every combination of the axes in `mirror`.
    """

    height: Length
    width: Length
    fit: Literal["stretch", "tiles"]
    levels: Literal["unit", "range", "zscore", "raw"]
    mirror: tuple[Literal[0, 1], ...]
    spacing: tuple[_Spacing, _Spacing] | None

    @classmethod
    def stretching(cls, height: int, width: int) -> "Feed":
        """How eyedge's own U-Nets are fed."""
        return cls(height, width, "stretch", "unit", (), None)

    def segment(self, forward: Forward, scan: Grey, pitch: Pitch | None = None) -> Mask:
        """Each pixel's likeliest class, at the scan's own size."""
        if self.fit == "stretch":
            return _likeliest(self._mirrored(forward, next(self.inputs(scan))), scan.shape)
        inner = _content(scan)
        padded, own = self._padded(scan[inner], pitch)
        total = weights = np.zeros(1, np.float32)
        bell = np.outer(_bell(self.height), _bell(self.width))
        for rows, columns in self._tiles(padded):
            logits = self._mirrored(forward, padded[None, None, rows, columns])
            if total.size == 1:
                total = np.zeros((len(logits), *padded.shape), np.float32)
                weights = np.zeros_like(padded)
            total[:, rows, columns] += logits * bell
            weights[rows, columns] += bell
        mask = np.zeros_like(scan)
        mask[inner] = _likeliest((total / weights)[:, own[0], own[1]], scan[inner].shape)
        return mask

    def inputs(self, scan: Grey, pitch: Pitch | None = None) -> Iterator[Tensor]:
        """Each tensor that the network is given for a scan, unmirrored."""
        if self.fit == "stretch":
            yield self._levelled(resized(scan, (self.height, self.width)))[None, None]
            return
        padded, _ = self._padded(scan[_content(scan)], pitch)
        for rows, columns in self._tiles(padded):
            yield np.ascontiguousarray(padded[None, None, rows, columns])

    def _levelled(self, pixels: Grey) -> Tensor:
        grey = pixels.astype(np.float32)
        if self.levels == "zscore":
            return np.asarray((grey - grey.mean()) / max(float(grey.std()), 1e-8), np.float32)
        if self.levels == "range":
            return np.asarray((grey - grey.min()) / max(float(np.ptp(grey)), 1e-8), np.float32)
        return grey / np.float32(255 if self.levels == "unit" else 1)

    def _padded(self, scan: Grey, pitch: Pitch | None) -> tuple[Tensor, tuple[slice, ...]]:
        """The scan, centred on at least one tile, and where in that it lies."""
        if self.spacing and pitch:
            rows, columns = np.rint(np.multiply(scan.shape, pitch) / self.spacing).clip(1, 8192)
            scan = resized(scan, (int(rows), int(columns)))
        lacking = np.subtract((self.height, self.width), scan.shape).clip(0).tolist()
        padded = np.pad(self._levelled(scan), [(n // 2, n - n // 2) for n in lacking])
        spans = zip(lacking, scan.shape, strict=True)
        return padded, tuple(slice(n // 2, n // 2 + length) for n, length in spans)

    def _tiles(self, padded: Tensor) -> Iterator[tuple[slice, ...]]:
        """Spread evenly, and overlapping by at least half."""

        def spans(length: int, tile: int) -> list[slice]:
            starts = np.linspace(0, length - tile, math.ceil(2 * (length - tile) / tile) + 1)
            return [slice(start, start + tile) for start in np.rint(starts).astype(int)]

        return itertools.product(*map(spans, padded.shape, (self.height, self.width)))

    def _mirrored(self, forward: Forward, tensor: Tensor) -> Tensor:
        total = forward(np.ascontiguousarray(tensor))
        axes = [axis + 2 for axis in self.mirror]
        for count in range(1, len(axes) + 1):
            for flipped in itertools.combinations(axes, count):
                total = total + np.flip(forward(np.flip(tensor, flipped).copy()), flipped)
        return np.asarray(total[0], np.float32)


def resized(scan: Grey, shape: tuple[int, ...]) -> Grey:
    """Stretch a scan, averaging along whichever axis shrinks so that speckle does not alias."""
    for size in ((shape[1], len(scan)), (shape[1], shape[0])):
        method = cv2.INTER_AREA if math.prod(size) < scan.size else cv2.INTER_LINEAR
        scan = np.asarray(cv2.resize(scan, size, interpolation=method), np.uint8)
    return scan


def as_square(scan: Grey, side: int) -> Pixels:
    """A circle scan as a classifier is given it."""
    return np.asarray(cv2.cvtColor(resized(scan, (side, side)), cv2.COLOR_GRAY2RGB), np.uint8)


def _content(scan: Grey) -> tuple[slice, slice]:
    """Without the black margins."""
    x, y, width, height = cv2.boundingRect(scan)
    return slice(y, y + height or None), slice(x, x + width or None)


def _bell(length: int) -> Tensor:
    return np.exp(-0.5 * ((np.arange(length) - length // 2) * 8 / length) ** 2, dtype=np.float32)


def _likeliest(logits: Tensor, shape: tuple[int, ...]) -> Mask:
    """Logits are stretched before they are compared, which places edges between their cells."""
    planes = (cv2.resize(plane, (shape[1], shape[0])) for plane in logits)
    mask, best = np.zeros(shape, np.uint8), next(planes)
    for number, plane in enumerate(planes, 1):
        wins = cv2.compare(plane, best, cv2.CMP_GT)
        np.maximum(mask, wins & np.uint8(number), out=mask)
        np.maximum(best, plane, out=best)
    return mask
