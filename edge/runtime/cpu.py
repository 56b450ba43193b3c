"""What the CPU back ends share: preprocessing on the host."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eyedge.imaging import Pixels, Preprocess
from eyedge.imaging.preprocess import pad_square
from eyedge.pack import Network
from eyedge.runtime.base import Runner

Infer = Callable[[NDArray[np.float32]], NDArray[Any]]


class CpuRunner(Runner):
    """Prepares each distinct input once, then runs the networks in turn."""

    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__(networks)
        self._loaded = [(network.model.preprocess, self._load(network)) for network in networks]

    @abstractmethod
    def _load(self, network: Network) -> Infer: ...

    def _resize(self, preprocess: Preprocess, square: Pixels) -> Pixels:
        return preprocess.resize(square)

    def _run(self, crop: Pixels) -> list[NDArray[Any]]:
        square = pad_square(crop)
        inputs = {
            preprocess: preprocess.normalise(self._resize(preprocess, square))
            for preprocess in {preprocess for preprocess, _ in self._loaded}
        }
        return [infer(inputs[preprocess]) for preprocess, infer in self._loaded]

    def _close(self) -> None:
        self._loaded.clear()
