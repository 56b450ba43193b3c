"""The work that is timed for each kind of pack, and the least that its stages could take."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import simplejpeg

from eyedge.errors import EyedgeError
from eyedge.imaging import Source, load_view
from eyedge.imaging.decode import ImageFile
from eyedge.pack import Pack, Precision
from eyedge.runtime import Runner, bulk_lanes, open_runner
from eyedge.screening import Result, Screener
from eyedge.stages import Stage

_FLOOR_RUNS = 5


class Subject(Protocol):
    """`one` and `many` raise EyedgeError for a fault, which must not pass for a quick result."""

    pack: Pack
    runner: Runner

    def one(self, source: Source) -> None: ...

    def many(self, sources: Sequence[Source]) -> None: ...

    def floors(self, source: Source) -> dict[Stage, float]: ...


class Screening:
    """From a file or a frame to a decision."""

    def __init__(self, pack: str | None, backend: str, precision: Precision, bulk: bool) -> None:
        self._screener = Screener(pack, backend, precision, bulk=bulk)
        self.pack, self.runner = self._screener.pack, self._screener.runner

    def one(self, source: Source) -> None:
        _check(self._screener.screen(source))

    def many(self, sources: Sequence[Source]) -> None:
        for result in self._screener.screen_many(sources):
            _check(result)

    def floors(self, source: Source) -> dict[Stage, float]:
        """Seconds to undo a JPEG's entropy coding, to copy the crop, and for the networks alone."""
        view = load_view(source, self.pack.manifest.side)
        assert view is not None
        whole = [model.name for model in self.pack.manifest.models if model.view == "fundus"]
        floors: dict[Stage, float] = {
            "resize": _least(view.pixels.copy),
            "networks": min(self.runner.time_networks(view.pixels, whole, _FLOOR_RUNS)),
        }
        if not isinstance(source, np.ndarray) and (file := ImageFile(Path(source))).is_plain_jpeg:
            # The smallest grey picture needs one coefficient of each block, and no transform.
            smallest = {"min_width": 1, "min_height": 1}
            floors["decode"] = _least(lambda: simplejpeg.decode_jpeg(file.data, "GRAY", **smallest))
        return floors


class Segmenting:
    """From a B-scan's file to its mask."""

    def __init__(self, pack: str | None, backend: str, precision: Precision, bulk: bool) -> None:
        self.pack = Pack(pack, "oct")
        self.runner, _ = open_runner(self.pack, backend, precision, bulk_lanes() if bulk else 1)

    def one(self, source: Any) -> None:
        assert self.pack.manifest.segmenter is not None
        scan = np.ascontiguousarray(ImageFile(Path(source)).decode(reduction=1)[..., 0])
        self.pack.manifest.segmenter.feed.segment(self.runner.segment, scan)

    def many(self, sources: Sequence[Source]) -> None:
        with ThreadPoolExecutor(bulk_lanes()) as pool:
            list(pool.map(self.one, sources))

    def floors(self, source: Source) -> dict[Stage, float]:
        return {}


def _check(result: Result) -> None:
    if result.error:
        raise EyedgeError(result.error)


def _least(work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(_FLOOR_RUNS):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)
