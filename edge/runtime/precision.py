"""Choose a GPU's default precision by trying, since INT8 is not always faster than FP16."""

import logging
import math
import timeit
from collections.abc import Callable
from contextlib import closing
from typing import cast

import numpy as np

from eyedge.errors import BackendError
from eyedge.pack import Pack, Precision
from eyedge.pack.model import INPUT
from eyedge.runtime import cache
from eyedge.runtime.base import Runner

_log = logging.getLogger(__name__)
_WORTHWHILE = 0.9  # INT8 is the less exact, so it must take at most this share of the time
_RUNS = 30


def choose_precision(
    pack: Pack, platform: object, open_at: Callable[[Precision], Runner]
) -> Precision:
    """INT8 if it serves and is clearly faster, and otherwise the next wider precision.

    The choice is kept for this pack and `platform`, so that results do not vary between starts.
    """
    offered = pack.precisions("tensorrt")[-2:]
    if offered[-1] != "int8" or len(offered) == 1:
        return offered[-1]
    entry = cache.entry("precision", pack.manifest.files, platform)

    def race() -> bytes:
        seconds, failures = dict.fromkeys(offered, math.inf), []
        for precision in offered:
            try:
                with closing(open_at(precision)) as runner:
                    seconds[precision] = _fastest_run(runner)
            except BackendError as error:
                failures.append(error)
                _log.warning("Passing over %s: %s", precision, error)
        if len(failures) == len(offered):
            raise failures[-1]
        wider = offered[0]
        return b"int8" if seconds["int8"] <= _WORTHWHILE * seconds[wider] else wider.encode()

    return cast(Precision, cache.read_or_build(entry, race, "precision").decode())


def _fastest_run(runner: Runner) -> float:
    """The least of some runs, because a Jetson raises its clocks only under load."""
    if runner.segmenter:
        blank = np.zeros(runner.segmenter.shapes[INPUT], np.float32)
        return min(timeit.repeat(lambda: runner.segment(blank), number=1, repeat=_RUNS))
    models = [network.model.name for network in runner.networks]
    return min(runner.time_networks(np.zeros((64, 64, 3), np.uint8), models, _RUNS))
