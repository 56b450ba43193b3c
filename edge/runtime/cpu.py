"""What the CPU back ends share: preprocessing on the host."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from eyedge.imaging import Pixels, Preprocess
from eyedge.imaging.preprocess import pad_square
from eyedge.pack import GraphFile, Network
from eyedge.runtime.base import Runner, Tensors

Forward = Callable[[NDArray[np.float32]], Tensors]


class CpuRunner(Runner):
    """Prepares each distinct input once, then runs the networks in turn."""

    def __init__(self, networks: Sequence[Network], segmenter: GraphFile | None) -> None:
        super().__init__(networks, segmenter)
        self._segmenter = self._load(segmenter) if segmenter else None
        self._loaded = [(network.model.preprocess, self._load(network)) for network in networks]

    @abstractmethod
    def _load(self, network: GraphFile) -> Forward: ...

    def _resize(self, preprocess: Preprocess, square: Pixels) -> Pixels:
        return preprocess.resize(square)

    def _run(self, crop: Pixels, chosen: tuple[int, ...]) -> list[Tensors]:
        square, loaded = pad_square(crop), [self._loaded[index] for index in chosen]
        inputs = {
            preprocess: preprocess.normalise(self._resize(preprocess, square))
            for preprocess in {preprocess for preprocess, _ in loaded}
        }
        return [forward(inputs[preprocess]) for preprocess, forward in loaded]

    def _segment(self, tensor: NDArray[np.float32]) -> NDArray[np.float32]:
        assert self._segmenter is not None
        return self._segmenter(tensor)[0]

    def _close(self) -> None:
        self._segmenter = None
        self._loaded.clear()
