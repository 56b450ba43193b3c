"""What the CPU back ends share: preprocessing on the host."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from eyedge.imaging import Pixels, Preprocess
from eyedge.imaging.preprocess import pad_square
from eyedge.pack import Network
from eyedge.runtime.base import Runner, Tensors

Forward = Callable[[NDArray[np.float32]], Tensors]


class CpuRunner(Runner):
    """Prepares each distinct input once, then runs the networks in turn."""

    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__(networks)
        self._loaded = [(network.model.preprocess, self._load(network)) for network in networks]

    @abstractmethod
    def _load(self, network: Network) -> Forward: ...

    def _resize(self, preprocess: Preprocess, square: Pixels) -> Pixels:
        return preprocess.resize(square)

    def _run(self, crop: Pixels, chosen: tuple[int, ...]) -> list[Tensors]:
        square, loaded = pad_square(crop), [self._loaded[index] for index in chosen]
        inputs = {
            preprocess: preprocess.normalise(self._resize(preprocess, square))
            for preprocess in {preprocess for preprocess, _ in loaded}
        }
        return [forward(inputs[preprocess]) for preprocess, forward in loaded]

    def _close(self) -> None:
        self._loaded.clear()
