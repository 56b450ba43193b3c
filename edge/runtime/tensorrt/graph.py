"""CUDA graphs on a pycuda stream. pycuda has no API for them; cuda-bindings does."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from eyedge.errors import BackendError


class CudaGraph:
    """Whatever `enqueue` puts on `stream`, recorded once and replayed with one call."""

    def __init__(self, stream: Any, enqueue: Callable[[], None]) -> None:
        self._stream = driver.CUstream(stream.handle)
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        _checked(driver.cuStreamBeginCapture(self._stream, mode))
        try:
            enqueue()
        finally:
            # A stream left capturing would fail every later call.
            captured = driver.cuStreamEndCapture(self._stream)
        graph = _checked(captured)
        try:
            self._executable = _checked(driver.cuGraphInstantiate(graph, 0))
        finally:
            driver.cuGraphDestroy(graph)

    def launch(self) -> None:
        """Enqueue the recorded work."""
        _checked(driver.cuGraphLaunch(self._executable, self._stream))

    def free(self) -> None:
        """Release the recording."""
        driver.cuGraphExecDestroy(self._executable)


def _checked(returned: tuple[Any, ...]) -> Any:
    """cuda-bindings returns a status, then the value if there is one."""
    if returned[0] != driver.CUresult.CUDA_SUCCESS:
        raise BackendError(f"a CUDA graph call returned {returned[0].name}")
    return returned[-1]
