"""One upload, the preprocessing kernels, the engines side by side, and one download."""

import json
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pycuda.driver as cuda
from numpy.typing import NDArray

from eyedge.errors import BackendError
from eyedge.imaging import Pixels, Preprocess
from eyedge.pack import GraphFile, Network
from eyedge.pack.model import INPUT, OUTPUT
from eyedge.runtime.base import Layer, Tensors, check_signature, precision_of
from eyedge.runtime.tensorrt.graph import CudaGraph
from eyedge.runtime.tensorrt.kernel import HEADER_BYTES, Kernel, stage
from eyedge.runtime.tensorrt.library import LOGGER, trt
from eyedge.runtime.tensorrt.memory import SharedBuffer

_ALIGNMENT = 256  # what TensorRT asks of a tensor's address
_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING: other users of the GPU cannot spoil a capture
_FLOAT_BYTES = 4
_FIRST_CAPACITY = 2**22  # holds the fundus of a 1080p frame


class _Slot(NamedTuple):
    """Where an output tensor lies in the result buffer."""

    start: int
    shape: tuple[int, ...]

    @property
    def end(self) -> int:
        return self.start + math.prod(self.shape) * _FLOAT_BYTES


class Pipeline:
    """Everything that lives in the CUDA context. Use it only on the thread that owns that.

    `close` frees whatever `load` got as far as making.
    """

    def __init__(self, mapped: bool, replay: bool) -> None:
        self._mapped, self._replay = mapped, replay
        self._graphs: dict[tuple[int, tuple[int, ...]], CudaGraph] = {}
        self._tensors: dict[Preprocess, Any] = {}
        self._buffers: dict[str, SharedBuffer] = {}
        self._outputs: list[dict[str, _Slot]] = []
        self._inputs: list[Preprocess] = []
        self._contexts: list[Any] = []
        self._handles: list[object] = []  # in order of creation; each needs those before it

    def load(self, graphs: Sequence[GraphFile], plans: Sequence[bytes], cubin: bytes) -> None:
        """Allocate the buffers, and bind each engine to them. A segmenter comes last."""
        networks = [graph for graph in graphs if isinstance(graph, Network)]
        self._stream = cuda.Stream(_NON_BLOCKING)
        self._branches = [(cuda.Stream(_NON_BLOCKING), _marker()) for _ in networks[1:]]
        self._fork = _marker()
        self._kernel = Kernel(self._keep(cuda.module_from_buffer(cubin)))
        used = 0
        for network in networks:
            self._outputs.append({})
            for name in network.outputs:
                self._outputs[-1][name] = slot = _Slot(used, network.shapes[name])
                used = -(-slot.end // _ALIGNMENT) * _ALIGNMENT
        self._buffers["results"] = results = SharedBuffer(used or 1, self._mapped)
        self._buffers["crop"] = SharedBuffer(_FIRST_CAPACITY, self._mapped)
        runtime = self._keep(trt.Runtime(LOGGER))
        for network, plan, slots in zip(networks, plans, self._outputs, strict=False):
            self._inputs.append(preprocess := network.model.preprocess)
            if preprocess not in self._tensors:
                self._tensors[preprocess] = cuda.mem_alloc(3 * preprocess.side**2 * _FLOAT_BYTES)
            addresses = {name: results.address + slot.start for name, slot in slots.items()}
            addresses[INPUT] = int(self._tensors[preprocess])
            self._bind(network, self._keep(runtime.deserialize_cuda_engine(plan)), addresses)
        for segmenter in graphs[len(networks) :]:
            self._logits = _Slot(0, segmenter.shapes[OUTPUT])
            for name, shape in segmenter.shapes.items():
                self._buffers[name] = SharedBuffer(_Slot(0, shape).end, self._mapped)
            addresses = {name: self._buffers[name].address for name in segmenter.shapes}
            self._bind(segmenter, self._keep(runtime.deserialize_cuda_engine(plans[-1])), addresses)

    def segment(self, tensor: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the segmenter's logits."""
        scan, logits = self._buffers[INPUT], self._buffers[OUTPUT]
        scan.host.view(np.float32)[:] = tensor.ravel()
        scan.upload(tensor.nbytes, self._stream)
        self._execute(-1, self._stream)
        logits.download(self._stream)
        self._stream.synchronize()
        return logits.host.view(np.float32).reshape(self._logits.shape).copy()

    def run(self, crop: Pixels, chosen: tuple[int, ...]) -> list[Tensors]:
        """Return the outputs for a crop of the networks at those places."""
        size = _bucket(HEADER_BYTES + crop.size)
        if size > self._buffers["crop"].host.size:
            self._grow(size)
        stage(crop, self._buffers["crop"].host)

        # A graph's upload has a fixed length. With mapped memory there is none, so one serves all.
        key = 0 if self._mapped else size, chosen
        if key in self._graphs:
            self._graphs[key].launch()
            self._stream.synchronize()
        else:
            # TensorRT finishes its set-up in a first plain run, which cannot be captured.
            self._enqueue(size, chosen)
            self._stream.synchronize()
            if self._replay:
                self._graphs[key] = CudaGraph(self._stream, lambda: self._enqueue(size, chosen))
        results = self._buffers["results"].host.copy()
        return [
            [
                results[slot.start : slot.end].view(np.float32).reshape(slot.shape)
                for slot in self._outputs[index].values()
            ]
            for index in chosen
        ]

    def time(self, crop: Pixels, chosen: tuple[int, ...], runs: int) -> list[float]:
        """The seconds of each replay of those engines alone."""
        self.run(crop, chosen)
        graph, stamps = CudaGraph(self._stream, lambda: self._engines(chosen)), []
        try:
            for _ in range(runs + 1):
                graph.launch()
                self._stream.synchronize()
                stamps.append(time.perf_counter())
        finally:
            graph.free()
        return list(np.diff(stamps).tolist())

    def layers(self, index: int) -> list[Layer]:
        """What the engine inspector says of one engine. A layer's precision is its inputs'."""
        context = self._contexts[index]
        inspector = context.engine.create_engine_inspector()
        inspector.execution_context = context
        described = json.loads(inspector.get_engine_information(trt.LayerInformationFormat.JSON))
        layers = []
        for layer in described["Layers"]:
            types = [v for t in layer.get("Inputs", ()) for k, v in t.items() if "Datatype" in k]
            layers.append(Layer(layer["Name"], layer["LayerType"], precision_of(" ".join(types))))
        return layers

    def close(self) -> None:
        """Free everything, users before what they use."""
        self._free_graphs()
        self._contexts.clear()
        while self._buffers:
            self._buffers.popitem()[1].free()
        while self._tensors:
            self._tensors.popitem()[1].free()
        vars(self).pop("_kernel", None)
        while self._handles:
            self._handles.pop()
        for name in ("_fork", "_branches", "_stream"):
            vars(self).pop(name, None)

    def _keep(self, handle: Any) -> Any:
        self._handles.append(handle)
        return handle

    def _bind(self, network: GraphFile, engine: Any, addresses: dict[str, int]) -> None:
        if engine is None or (context := engine.create_execution_context()) is None:
            raise BackendError(f"TensorRT cannot load the engine for {network.path.name}")
        self._contexts.append(context)
        signature = {}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            dtype = engine.get_tensor_dtype(name)
            signature[name] = (
                "float32" if dtype == trt.DataType.FLOAT else dtype.name,
                tuple(engine.get_tensor_shape(name)),
            )
        check_signature(network, signature)
        for name, address in addresses.items():
            if not context.set_tensor_address(name, address):
                raise BackendError(f"TensorRT refused the buffer for {network.path.name}'s {name}")

    def _enqueue(self, size: int, chosen: tuple[int, ...]) -> None:
        crop = self._buffers["crop"]
        crop.upload(size, self._stream)
        for preprocess in dict.fromkeys(self._inputs[index] for index in chosen):
            tensor = int(self._tensors[preprocess])
            self._kernel.launch(crop.address, tensor, preprocess, self._stream)
        self._engines(chosen)
        self._buffers["results"].download(self._stream)

    def _engines(self, chosen: tuple[int, ...]) -> None:
        """One image does not fill a GPU, so each engine after the first has a stream of its own."""
        branches = self._branches[: len(chosen) - 1]
        if branches:
            self._fork.record(self._stream)
        for index, (stream, done) in zip(chosen[1:], branches, strict=True):
            stream.wait_for_event(self._fork)
            self._execute(index, stream)
            done.record(stream)
        self._execute(chosen[0], self._stream)
        for _, done in branches:
            self._stream.wait_for_event(done)

    def _execute(self, index: int, stream: Any) -> None:
        if not self._contexts[index].execute_async_v3(stream.handle):
            raise BackendError("TensorRT could not enqueue an engine")

    def _grow(self, size: int) -> None:
        larger = SharedBuffer(size, self._mapped)
        self._free_graphs()  # they hold the old addresses
        self._buffers["crop"].free()
        self._buffers["crop"] = larger

    def _free_graphs(self) -> None:
        while self._graphs:
            self._graphs.popitem()[1].free()


def _marker() -> Any:
    return cuda.Event(cuda.event_flags.DISABLE_TIMING)


def _bucket(size: int) -> int:
    """Round up by at most a quarter, so that crops of similar size share a graph."""
    step = 1 << max(size.bit_length() - 3, 0)
    return -(-size // step) * step
