"""The TensorRT back end. One thread owns the CUDA context, and callers queue work for it."""

import threading
import traceback
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

import numpy as np
import pycuda.driver as cuda
from numpy.typing import NDArray

from eyedge.errors import BackendUnavailableError
from eyedge.imaging import Pixels
from eyedge.pack import GraphFile, Network
from eyedge.runtime.base import Layer, Runner, Tensors
from eyedge.runtime.tensorrt.engines import engine_plan, platform_of
from eyedge.runtime.tensorrt.kernel import compile_kernel
from eyedge.runtime.tensorrt.pipeline import Pipeline

_Job = tuple[Callable[[], Any], Future[Any]]


class TensorRtRunner(Runner):
    """Runs on the first GPU. `replay=False` launches each step plainly, with no CUDA graph."""

    name = "tensorrt"

    def __init__(
        self, networks: Sequence[Network], segmenter: GraphFile | None = None, replay: bool = True
    ) -> None:
        super().__init__(networks, segmenter)
        self.require_hardware()
        device = cuda.Device(0)
        cubin, plans = compile_kernel(_architecture(device)), plans_for(self.graphs)

        mapped = bool(device.get_attribute(cuda.device_attribute.INTEGRATED))
        self._pipeline = pipeline = Pipeline(mapped, replay)
        self._owner = _ContextOwner(device, pipeline.close)
        # Also runs at exit: pycuda aborts a process that ends with a context still pushed.
        self._stop = weakref.finalize(self, self._owner.stop)
        try:
            self._owner.call(lambda: pipeline.load(self.graphs, plans, cubin))
        except BaseException:
            self._stop()
            raise

    @classmethod
    def require_hardware(cls) -> None:
        try:
            cuda.init()
            cuda.Device(0)
        except cuda.Error as error:
            raise BackendUnavailableError(f"tensorrt finds no CUDA device: {error}") from error

    @classmethod
    def platform(cls) -> object:
        return platform_of(_gpu())

    def layers(self, network: GraphFile) -> list[Layer]:
        pipeline, index = self._pipeline, self.graphs.index(network)
        return list(self._owner.call(lambda: pipeline.layers(index)))

    def _run(self, crop: Pixels, chosen: tuple[int, ...]) -> list[Tensors]:
        pipeline = self._pipeline
        return list(self._owner.call(lambda: pipeline.run(crop, chosen)))

    def _time(self, crop: Pixels, chosen: tuple[int, ...], runs: int) -> list[float]:
        pipeline = self._pipeline
        return list(self._owner.call(lambda: pipeline.time(crop, chosen, runs)))

    def _segment(self, tensor: NDArray[np.float32]) -> NDArray[np.float32]:
        pipeline = self._pipeline
        return np.asarray(self._owner.call(lambda: pipeline.segment(tensor)))

    def _close(self) -> None:
        self._stop()


def plans_for(graphs: Sequence[GraphFile]) -> list[bytes]:
    """Each graph's engine for the first GPU."""
    return [engine_plan(graph, _gpu()) for graph in graphs]


def _gpu() -> object:
    device = cuda.Device(0)
    return device.name(), _architecture(device), cuda.get_driver_version()


def _architecture(device: Any) -> str:
    return "sm_{}{}".format(*device.compute_capability())


class _ContextOwner:
    """A thread that holds a device's primary context from its start until `stop`."""

    def __init__(self, device: Any, teardown: Callable[[], None]) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        ready: Future[None] = Future()
        # A daemon, because Python waits for other threads before it runs the exit hooks.
        self._thread = threading.Thread(
            target=self._serve, args=(device, teardown, ready), name="eyedge-cuda", daemon=True
        )
        self._thread.start()
        ready.result()

    def call(self, work: Callable[[], Any]) -> Any:
        """Run `work` in the context, and return or raise what it does."""
        outcome: Future[Any] = Future()
        self._jobs.put((work, outcome))
        return outcome.result()

    def stop(self) -> None:
        """Finish the queued work, tear down and release the context."""
        self._jobs.put(None)
        if threading.current_thread() is not self._thread:  # the collector runs on any thread
            self._thread.join()

    def _serve(self, device: Any, teardown: Callable[[], None], ready: Future[None]) -> None:
        try:
            context = device.retain_primary_context()
            context.push()
        except cuda.Error as error:
            ready.set_exception(error)
            return
        try:
            ready.set_result(None)
            for work, outcome in iter(self._jobs.get, None):
                try:
                    outcome.set_result(work())
                except Exception as error:  # noqa: BLE001 - the caller raises it
                    # The traceback's locals would keep engines alive beyond the context.
                    traceback.clear_frames(error.__traceback__)
                    outcome.set_exception(error)
            teardown()
        finally:
            context.pop()
            context.detach()
