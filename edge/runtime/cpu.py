"""What the CPU back ends share: preprocessing on the host, and lanes."""

import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eyedge.imaging import Pixels, Preprocess
from eyedge.imaging.preprocess import pad_square
from eyedge.pack import GraphFile, Network
from eyedge.runtime.base import Runner, Tensors
from eyedge.stages import stage

Forward = Callable[[NDArray[Any]], Tensors]


class CpuRunner(Runner):
    """Prepares each distinct input once, then runs the networks in turn.

    With several `lanes`, that many calls run side by side, each on its share of the cores. Each
    takes longer, but no core waits for another after every layer.
    """

    def __init__(
        self, networks: Sequence[Network], segmenter: GraphFile | None, lanes: int = 1
    ) -> None:
        super().__init__(networks, segmenter)
        self._lanes = lanes
        if lanes > 1:
            self._lock = nullcontext()
        self._segmenter = self._load(segmenter) if segmenter else None
        self._loaded = [self._load(network) for network in networks]

    @abstractmethod
    def _load(self, network: GraphFile) -> Forward:
        """Return a function that threads may share. A `Network`'s takes what `_prepare` gives."""

    @abstractmethod
    def _prepare(self, preprocess: Preprocess, square: Pixels) -> NDArray[Any]: ...

    def _run(self, crop: Pixels, chosen: tuple[int, ...]) -> list[Tensors]:
        return [forward(given) for forward, given in self._fed(crop, chosen)]

    def _time(self, crop: Pixels, chosen: tuple[int, ...], runs: int) -> list[float]:
        fed, stamps = self._fed(crop, chosen), [time.perf_counter()]
        for _ in range(runs):
            for forward, given in fed:
                forward(given)
            stamps.append(time.perf_counter())
        return list(np.diff(stamps).tolist())

    @stage("resize")
    def _fed(self, crop: Pixels, chosen: tuple[int, ...]) -> list[tuple[Forward, NDArray[Any]]]:
        square, wanted = pad_square(crop), {n: self.networks[n].model.preprocess for n in chosen}
        inputs = {each: self._prepare(each, square) for each in set(wanted.values())}
        return [(self._loaded[index], inputs[each]) for index, each in wanted.items()]

    def _segment(self, tensor: NDArray[np.float32]) -> NDArray[np.float32]:
        assert self._segmenter is not None
        return self._segmenter(tensor)[0]

    def _close(self) -> None:
        self._segmenter = None
        self._loaded.clear()
