"""The contract that every back end meets, and the checks that none may skip."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eyedge.errors import BackendError
from eyedge.imaging import Pixels, Subject
from eyedge.pack import GraphFile, Network
from eyedge.pack.model import INPUT
from eyedge.stages import stage

Logits = dict[str, NDArray[np.float32]]
"""Each model's outputs, by model name."""

Tensors = Sequence[NDArray[Any]]
"""One network's output tensors, in order."""

Signature = Mapping[str, tuple[str, tuple[int, ...]]]
"""The type and shape of each input and output, by tensor name."""

_TYPE_NAMES = {
    "int8": r"(?i)int8|\b[iu]8\b",
    "fp16": r"(?i)half|\b(fp?|float)16",
    "fp32": r"(?i)float|\bfp?32",
}


class Layer(NamedTuple):
    """One step of a network as its back end runs it, after fusion."""

    name: str
    kind: str
    precision: str


class Inference(NamedTuple):
    """`evidence` has maps shaped (outputs, cells, cells), for the models that give them."""

    logits: Logits
    evidence: dict[str, NDArray[np.float32]]


class Runner(ABC):
    """Runs `networks` on a crop, or `segmenter` on a tensor. Calls from threads take turns."""

    name: ClassVar[str]

    def __init__(self, networks: Sequence[Network], segmenter: GraphFile | None) -> None:
        self.networks, self.segmenter = tuple(networks), segmenter
        self.graphs: tuple[GraphFile, ...] = (*networks, *filter(None, [segmenter]))
        self._lock: AbstractContextManager[object] = threading.Lock()
        self._closed = False

    @classmethod  # noqa: B027
    def require_hardware(cls) -> None:
        """Raise BackendUnavailableError if this machine lacks what the back end runs on."""

    @classmethod
    def platform(cls) -> object:
        """What the speed of each precision depends on, if a pack's narrowest may not be fastest."""
        return None

    def run(self, crop: Pixels, view: Subject = "fundus") -> Logits:
        """Return the logits of every network with that view, all finite, or raise BackendError."""
        return self.infer(
            crop, [n.model.name for n in self.networks if n.model.view == view]
        ).logits

    def infer(self, crop: Pixels, models: Collection[str]) -> Inference:
        """As `run`, with evidence maps, for the models of those names."""
        chosen = self._places(models)
        if crop.dtype != np.uint8 or crop.ndim != 3 or crop.shape[2] != 3 or not crop.size:
            raise BackendError(f"got {crop.dtype} {crop.shape}, wanted uint8 (height, width, 3)")
        with self._turn():
            outputs = self._run(crop, chosen) if chosen else []
        found = Inference({}, {})
        for index, (output, *maps) in zip(chosen, outputs, strict=True):
            model = self.networks[index].model
            if output.shape != (1, len(model.outputs)) or not np.isfinite(output).all():
                raise BackendError(
                    f"{self.name} gave {output.tolist()} for {model.name}, "
                    f"not {len(model.outputs)} finite numbers"
                )
            found.logits[model.name] = output[0]
            if maps and np.isfinite(maps[0]).all():
                found.evidence[model.name] = maps[0][0]
        return found

    def time_networks(self, crop: Pixels, models: Collection[str], runs: int) -> list[float]:
        """The seconds of each run of those networks alone, with their inputs already in place."""
        with self._turn():
            return self._time(crop, self._places(models), runs)

    def segment(self, tensor: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the segmenter's logits, all finite, or raise BackendError."""
        assert self.segmenter is not None
        if tensor.shape != (wanted := self.segmenter.shapes[INPUT]) or tensor.dtype != np.float32:
            raise BackendError(f"got {tensor.dtype} {tensor.shape}, wanted float32 {wanted}")
        with self._turn():
            logits = self._segment(tensor)
        if not np.isfinite(logits).all():
            raise BackendError(f"{self.name} gave the segmenter logits that are not finite")
        return logits

    def close(self) -> None:
        """Free what the back end holds. Closing twice is harmless."""
        with self._lock:
            if not self._closed:
                self._closed = True
                self._close()

    def _places(self, models: Collection[str]) -> tuple[int, ...]:
        return tuple(n for n, each in enumerate(self.networks) if each.model.name in models)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock, stage("networks"):
            if self._closed:
                raise BackendError(f"{self.name} has been closed")
            try:
                yield
            except Exception as error:  # the runtimes' errors share no narrower base
                raise BackendError(f"{self.name} failed: {error}") from error

    @abstractmethod
    def layers(self, network: GraphFile) -> list[Layer]:
        """Ask the back end what it made of one of `graphs`."""

    @abstractmethod
    def _segment(self, tensor: NDArray[np.float32]) -> NDArray[np.float32]: ...

    @abstractmethod
    def _run(self, crop: Pixels, chosen: tuple[int, ...]) -> list[Tensors]:
        """Return the outputs of the networks at those places, in arrays of their own."""

    @abstractmethod
    def _time(self, crop: Pixels, chosen: tuple[int, ...], runs: int) -> list[float]: ...

    @abstractmethod
    def _close(self) -> None: ...


def precision_of(types: str) -> str:
    """The narrowest precision among a runtime's names for some tensor types, or else the names."""
    return next((name for name, found in _TYPE_NAMES.items() if re.search(found, types)), types)


def check_signature(network: GraphFile, found: Signature) -> None:
    """Refuse a loaded graph whose tensors are not those that its manifest describes."""
    wanted = {name: ("float32", shape) for name, shape in network.shapes.items()}
    if found != wanted:
        raise BackendError(f"{network.path.name} has the tensors {found}, wanted {wanted}")
