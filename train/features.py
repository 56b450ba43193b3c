"""A frozen backbone's features for each photograph, kept on disk by its pixels."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from torch.nn import Module

from eyedge.calibration.journal import Table
from eyedge.calibration.photographs import progress
from eyedge.export.sources.frozen import Features
from eyedge.imaging import Preprocess
from eyedge.train import networks
from eyedge.train.recipe import Backbone, Extractor
from eyedge.train.squares import Squares, fingerprint, write_whole

_AT_ONCE = 64


def extractor(recipe: Extractor) -> Features:
    """The backbone, with its weights."""
    return Features(networks.build(recipe, 0), recipe.layers)


def identity(recipe: Backbone) -> list[object]:
    """What decides a backbone's outputs."""
    return [getattr(recipe, name) for name in Backbone.__struct_fields__]


def features(recipe: Extractor, squares: Squares, cache: Path, exact: bool) -> Table:
    """Shaped (images, features). `exact` is FP32, as a pack computes; the other is quicker."""
    folder = cache / fingerprint(identity(recipe), recipe.layers, exact)
    return cached(lambda: extractor(recipe), squares, recipe.preprocess, folder, exact)


def cached(
    make: Callable[[], Module], squares: Squares, preprocess: Preprocess, folder: Path, exact: bool
) -> Table:
    """The outputs of the network that `folder` is for, which is made only if some are missing."""
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{square.stem}.f32" for square in squares.cached]
    if missing := [row for row, file in enumerate(files) if not file.exists()]:
        network = make()
        for start in progress(range(0, len(missing), _AT_ONCE), "Extracting features"):
            rows = missing[start : start + _AT_ONCE]
            with nullcontext() if exact else networks.fast_arithmetic():
                table = networks.run(network, squares.take(rows), preprocess)
            for row, vector in zip(rows, table, strict=True):
                write_whole(files[row], vector.tobytes())
    return np.array([np.fromfile(file, np.float32) for file in files])
