"""A stand-in for `pycuda.driver` and the CUDA graph calls, strict where a GPU is.

Device memory is host memory. Work runs only at `synchronize`, and only what that stream is ordered
after, latest first. A graph replays the addresses that it recorded. Freed memory, a call from
outside the context, and a capture with a stream left unjoined are errors.
"""

import ctypes
import threading
from collections import Counter
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver

_C_TYPES = {"P": ctypes.c_void_p, "i": ctypes.c_int, "f": ctypes.c_float}
_OK = driver.CUresult.CUDA_SUCCESS


class Error(Exception):
    pass


class _Allocation:
    def __init__(self, gpu, size, visible):
        self._gpu, self.visible = gpu, visible
        self.bytes = np.full(size, 0xFF, np.uint8)  # NaN, if read as floats
        self.__array_interface__ = self.bytes.__array_interface__
        gpu.allocations[int(self)] = self

    def __int__(self):
        return self.bytes.ctypes.data

    def get_device_pointer(self):
        assert self.visible, "allocated without DEVICEMAP"
        return int(self)

    def free(self):
        self._gpu.require_context()
        del self._gpu.allocations[int(self)]


class _Step:
    """Work that runs once, after the steps that it waits for."""

    def __init__(self, after, kind=None, work=None):
        self.after, self.kind, self.work = [step for step in after if step], kind, work

    def in_order(self, seen):
        if self not in seen:
            seen.add(self)
            for step in reversed(self.after):
                yield from step.in_order(seen)
            yield self


class SimulatedCuda:
    Error = Error
    host_alloc_flags = SimpleNamespace(DEVICEMAP=2)
    event_flags = SimpleNamespace(DISABLE_TIMING=2)
    device_attribute = SimpleNamespace(INTEGRATED=18)

    def __init__(self, kernel_library, integrated):
        self._library, self._integrated = kernel_library, integrated
        self.allocations, self.graphs, self.counts = {}, {}, Counter()
        self.owner, self.retained = None, 0
        self._last, self._recording = {}, None  # each stream's newest step; the steps captured

    def require_context(self):
        if self.owner != threading.get_ident():
            raise Error("invalid device context")

    def memory(self, address, size):
        for start, allocation in self.allocations.items():
            if allocation.visible and start <= address <= start + allocation.bytes.size - size:
                return allocation.bytes[address - start :][:size]
        raise Error("an illegal memory access was encountered")

    def enqueue(self, kind, work, stream, after=None):
        self.require_context()
        self.counts["calls"] += 1
        self._last[stream] = step = _Step([self._last[stream], after], kind, work)
        if self._recording is not None:
            self._recording.append(step)

    # pycuda.driver

    def init(self):
        pass

    def get_driver_version(self):
        return 12060

    def Device(self, _):
        return SimpleNamespace(
            name=lambda: "Simulated",
            compute_capability=lambda: (8, 7),
            get_attribute={self.device_attribute.INTEGRATED: int(self._integrated)}.get,
            retain_primary_context=self._retain,
        )

    def Stream(self, flags=0):
        self.require_context()
        self._last[handle := 1234 + len(self._last)] = None
        return SimpleNamespace(
            handle=handle,
            synchronize=lambda: self._synchronize(handle),
            wait_for_event=lambda event: self.enqueue(None, None, handle, event.step),
        )

    def Event(self, flags=0):
        self.require_context()
        event = SimpleNamespace(step=None)
        event.record = lambda stream: setattr(event, "step", self._last[stream.handle])
        return event

    def mem_alloc(self, size):
        self.require_context()
        return _Allocation(self, size, visible=True)

    def pagelocked_empty(self, shape, dtype, mem_flags=0):
        self.require_context()
        assert dtype == np.uint8
        return np.asarray(_Allocation(self, shape, mem_flags == self.host_alloc_flags.DEVICEMAP))

    def memcpy_htod_async(self, address, host, stream):
        self.enqueue(
            "upload", lambda: np.copyto(self.memory(address, host.size), host), stream.handle
        )

    def memcpy_dtoh_async(self, host, address, stream):
        self.enqueue(
            "download", lambda: np.copyto(host, self.memory(address, host.size)), stream.handle
        )

    def module_from_buffer(self, cubin):
        self.require_context()
        function = SimpleNamespace(prepare=self._prepare, prepared_async_call=self._launch)
        return SimpleNamespace(get_function={"preprocess": function}.get)

    # cuda.bindings.driver

    def cuStreamBeginCapture(self, stream, mode):
        self.require_context()
        self._recording, self._last = [], dict.fromkeys(self._last)
        return (_OK,)

    def cuStreamEndCapture(self, stream):
        recorded, self._recording = self._recording, None
        steps, self._last = list(self._last[int(stream)].in_order(set())), dict.fromkeys(self._last)
        unjoined = driver.CUresult.CUDA_ERROR_STREAM_CAPTURE_UNJOINED
        return _OK if set(steps) == set(recorded) else unjoined, steps

    def cuGraphInstantiate(self, graph, flags):
        handle = object()
        self.graphs[handle] = list(graph)
        return _OK, handle

    def cuGraphDestroy(self, graph):
        graph.clear()
        return (_OK,)

    def cuGraphLaunch(self, executable, stream):
        self.enqueue(None, lambda: self._perform(self.graphs[executable]), int(stream))
        return (_OK,)

    def cuGraphExecDestroy(self, executable):
        self.require_context()
        del self.graphs[executable]
        return (_OK,)

    def _retain(self):
        self.retained += 1
        return SimpleNamespace(
            push=lambda: setattr(self, "owner", threading.get_ident()),
            pop=lambda: (self.require_context(), setattr(self, "owner", None)),
            detach=lambda: setattr(self, "retained", self.retained - 1),
        )

    def _synchronize(self, stream):
        self.require_context()
        if self._recording is not None:
            raise Error("operation not permitted when stream is capturing")
        last, self._last = self._last[stream], dict.fromkeys(self._last)
        self._perform(last.in_order(set()) if last else [])

    def _perform(self, steps):
        for step in steps:
            self.counts.update(filter(None, [step.kind]))
            if step.work:
                step.work()

    def _prepare(self, codes):
        self._library.launch.argtypes = [ctypes.c_void_p, *(_C_TYPES[code] for code in codes)]

    def _launch(self, grid, block, stream, crop, tensor, side, *rest):
        def work():
            width, height = self.memory(crop, 8).view(np.int32).tolist()
            self.memory(crop, 8 + width * height * 3)
            self.memory(tensor, side * side * 12)
            self._library.launch((ctypes.c_int * 4)(*grid, *block[:2]), crop, tensor, side, *rest)

        self.enqueue("kernel", work, stream.handle)
