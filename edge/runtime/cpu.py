"""What the CPU back ends share: preprocessing on the host."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eyedge.imaging import Pixels
from eyedge.imaging.preprocess import pad_square
from eyedge.pack import Network
from eyedge.runtime.base import Runner

Infer = Callable[[NDArray[np.float32]], NDArray[Any]]


class CpuRunner(Runner):
    """Prepares each distinct input once, on its own thread, then runs the networks in turn."""

    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__(networks)
        self._loaded = [(network.model.preprocess, self._load(network)) for network in networks]
        distinct = {preprocess for preprocess, _ in self._loaded}
        self._largest, *self._others = sorted(distinct, key=lambda preprocess: -preprocess.side)
        self._helpers = ThreadPoolExecutor(thread_name_prefix="eyedge-resize")

    @abstractmethod
    def _load(self, network: Network) -> Infer: ...

    def _run(self, crop: Pixels) -> list[NDArray[Any]]:
        square = pad_square(crop)
        others = self._helpers.map(lambda other: other.from_square(square), self._others)
        inputs = {self._largest: self._largest.from_square(square)}
        inputs.update(zip(self._others, others, strict=True))
        return [infer(inputs[preprocess]) for preprocess, infer in self._loaded]

    def _close(self) -> None:
        self._helpers.shutdown()
        self._loaded.clear()
