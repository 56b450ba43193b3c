"""The photographs that an export reads, loaded as the device loads them."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from eyedge.calibration.parity import FEWEST_IMAGES
from eyedge.errors import RecipeError
from eyedge.evaluation.labels import LabelledSet
from eyedge.export.recipe import Calibration
from eyedge.imaging import Pixels, find_images, load_view

_log = logging.getLogger(__name__)
_T = TypeVar("_T")


def progress(items: Sequence[_T], doing: str) -> Iterable[_T]:
    """The items, with a progress bar on a terminal."""
    return tqdm(items, desc=doing, unit="image", leave=False, disable=None)


def fundus_crops(files: Iterable[Path], side: int) -> Iterator[tuple[int, Pixels]]:
    """Yield the position and crop of each file that shows a fundus."""
    for row, file in enumerate(files):
        if (view := load_view(file, side)) is None:
            _log.warning("%s: no fundus found, so it is left out", file)
        else:
            yield row, view.pixels.copy()


def draw_images(section: Calibration, side: int) -> tuple[list[Pixels], list[Pixels]]:
    """Draw the calibration crops and, apart from them, the crops that check parity."""
    if not section.images.is_dir():
        files = LabelledSet.read(section.images, section.split).files
    elif section.split is None:
        files = find_images(section.images)
    else:
        raise RecipeError(f"{section.images}: a folder has no splits; name a label file instead")
    wanted = section.calibrate_on + section.check_on
    drawn = [files[row] for row in np.random.default_rng(0).permutation(len(files))[:wanted]]
    crops = [crop for _, crop in fundus_crops(drawn, side)]
    if len(crops) < 2 * FEWEST_IMAGES:
        raise RecipeError(
            f"{section.images}: has {len(crops)} fundus photographs; "
            f"export needs at least {2 * FEWEST_IMAGES}"
        )
    checked = max(FEWEST_IMAGES, len(crops) * section.check_on // wanted)
    checked = min(checked, len(crops) - FEWEST_IMAGES)
    return crops[checked:], crops[:checked]
