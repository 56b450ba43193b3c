"""A frozen backbone's features for each photograph, kept on disk by its pixels."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np

from eyedge.calibration.journal import Table
from eyedge.calibration.photographs import progress
from eyedge.export.sources.frozen import Features
from eyedge.train import networks
from eyedge.train.recipe import Extractor
from eyedge.train.squares import Squares, fingerprint, write_whole

_AT_ONCE = 64


def extractor(recipe: Extractor) -> Features:
    """The backbone, with its weights."""
    return Features(networks.build(recipe, 0), recipe.layers)


def features(recipe: Extractor, squares: Squares, cache: Path, exact: bool) -> Table:
    """Shaped (images, features). `exact` is FP32, as a pack computes; the other is quicker."""
    fields = [getattr(recipe, name) for name in Extractor.__struct_fields__]
    folder = cache / fingerprint(fields, exact)
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{square.stem}.f32" for square in squares.cached]
    if missing := [row for row, file in enumerate(files) if not file.exists()]:
        network = extractor(recipe)
        for start in progress(range(0, len(missing), _AT_ONCE), recipe.architecture):
            rows = missing[start : start + _AT_ONCE]
            with nullcontext() if exact else networks.fast_arithmetic():
                table = networks.run(network, squares.take(rows), recipe.preprocess)
            for row, vector in zip(rows, table, strict=True):
                write_whole(files[row], vector.tobytes())
    return np.array([np.fromfile(file, np.float32) for file in files])
