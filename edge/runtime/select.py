"""Open a back end by name, or the fastest one that works."""

import importlib
import logging
from typing import NamedTuple

from eyedge.errors import BackendError, BackendUnavailableError, EyedgeError
from eyedge.pack import Pack, Precision, Target
from eyedge.runtime.base import Runner
from eyedge.runtime.golden import check_golden

_log = logging.getLogger(__name__)


class Backend(NamedTuple):
    module: str
    runner: str
    target: Target


BACKENDS = {  # fastest first
    "tensorrt": Backend("eyedge.runtime.tensorrt.runner", "TensorRtRunner", "tensorrt"),
    "openvino": Backend("eyedge.runtime.openvino", "OpenVinoRunner", "cpu"),
    "onnxruntime": Backend("eyedge.runtime.onnxruntime", "OnnxRuntimeRunner", "cpu"),
}


def open_runner(
    pack: Pack, backend: str = "auto", precision: Precision | None = None
) -> tuple[Runner, Precision]:
    """Return a runner that has passed the golden check, and its precision.

    A back end asked for by name never falls back. `precision` defaults to the pack's narrowest.
    """
    if backend in BACKENDS:
        return _open(pack, backend, precision)
    if backend != "auto":
        raise BackendError(f"no back end is called {backend!r}; choose from {['auto', *BACKENDS]}")
    failures = []
    for name in BACKENDS:
        try:
            return _open(pack, name, precision)
        except BackendError as error:
            failures.append(str(error))
            if not isinstance(error, BackendUnavailableError):
                _log.warning("Passing over a back end: %s", error)
    raise BackendError("no back end can serve:\n  " + "\n  ".join(failures))


def _open(pack: Pack, name: str, precision: Precision | None) -> tuple[Runner, Precision]:
    backend = BACKENDS[name]
    try:
        module = importlib.import_module(backend.module)
    except (ImportError, OSError) as error:
        raise BackendUnavailableError(f"{name} is not available: {error}") from error
    precision = precision or pack.precisions(backend.target)[-1]
    try:
        graphs = pack.networks(backend.target, precision), pack.segmenter(backend.target, precision)
        runner: Runner = getattr(module, backend.runner)(*graphs)
    except EyedgeError:
        raise
    except Exception as error:  # the runtimes' errors share no narrower base
        raise BackendError(f"{name} cannot load {pack.source}: {error}") from error
    try:
        check_golden(runner, pack)
    except BaseException:
        runner.close()
        raise
    return runner, precision
