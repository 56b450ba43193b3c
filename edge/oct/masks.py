"""A user's own masks for an examination."""

import gzip
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eyedge.errors import ImageError
from eyedge.oct.legend import Legend, Mask, numbered, read_legend
from eyedge.oct.pictures import read_values
from eyedge.oct.readers.folder import PICTURES, pictures_in
from eyedge.oct.scan import Scans

LEGEND = "classes.csv"


def read_masks(path: Path, legend: Path | None, scans: Scans) -> tuple[list[Mask], Legend]:
    """A folder of pictures, one picture, a .npy array, or bare bytes that may be gzipped."""
    shapes = [scan.pixels.shape for scan in scans.bscans]
    try:
        stored = _stored(path, shapes)
    except (OSError, ValueError, EOFError, zlib.error) as error:
        raise ImageError(f"{path}: cannot be read as masks: {error}") from error
    if (own := [mask.shape for mask in stored]) != shapes:
        raise ImageError(
            f"{path}: has {len(own)} masks of {sorted(set(own))} pixels, "
            f"for {len(shapes)} B-scans of {sorted(set(shapes))}"
        )
    near = (folder / LEGEND for folder in (path, path.parent, path.absolute().parent.parent))
    if (legend := legend or next(filter(Path.is_file, near), None)) is None:
        raise ImageError(f"{path}: has no {LEGEND} to say what its values mean: give --legend")
    known = read_legend(legend)
    return [numbered(mask, known, path) for mask in stored], known


def _stored(path: Path, shapes: list[tuple[int, ...]]) -> list[NDArray[np.integer]]:
    if path.is_dir() or path.suffix.lower() in PICTURES:
        return [read_values(file) for file in (pictures_in(path) if path.is_dir() else [path])]
    if path.suffix == ".npy":
        array = np.load(path, mmap_mode="r")
        if array.dtype.kind not in "iu" or array.ndim not in (2, 3):
            raise ValueError(f"it holds {array.dtype} {array.shape}, not a volume of whole numbers")
        return list(array.reshape(-1, *array.shape[-2:]))
    size = len(shapes) * int(np.prod(shapes[0]))
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        if len(data := file.read(size + 1)) != size:
            raise ValueError(f"it does not have the {size:,} bytes of the B-scans")
    return list(np.frombuffer(data, np.uint8).reshape(-1, *shapes[0]))
