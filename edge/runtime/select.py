"""Open a back end by name, or the fastest one that works."""

import importlib
import logging
from typing import NamedTuple

from eyedge.errors import BackendError, BackendUnavailableError, EyedgeError
from eyedge.pack import Pack, Precision, Target
from eyedge.runtime.base import Runner
from eyedge.runtime.cpu import CpuRunner
from eyedge.runtime.golden import check_golden
from eyedge.runtime.host import usable_cores
from eyedge.runtime.precision import choose_precision

_log = logging.getLogger(__name__)
_MOST_LANES = 4  # each holds its own activations and decoded frames


class Backend(NamedTuple):
    module: str
    runner: str
    target: Target


BACKENDS = {  # fastest first
    "tensorrt": Backend("eyedge.runtime.tensorrt.runner", "TensorRtRunner", "tensorrt"),
    "openvino": Backend("eyedge.runtime.openvino", "OpenVinoRunner", "cpu"),
    "onnxruntime": Backend("eyedge.runtime.onnxruntime", "OnnxRuntimeRunner", "cpu"),
}


def bulk_lanes() -> int:
    """How many images to work on at once, when many are waiting."""
    return min(_MOST_LANES, usable_cores())


def open_runner(
    pack: Pack, backend: str = "auto", precision: Precision | None = None, lanes: int = 1
) -> tuple[Runner, Precision]:
    """Return a runner that has passed the golden check, and its precision.

    A back end asked for by name never falls back. `precision` defaults to the pack's narrowest,
    except that a GPU keeps FP16 unless INT8 is faster on it.
    On a CPU, as many calls as there are `lanes` run side by side.
    """
    if backend in BACKENDS:
        return _open(pack, backend, precision, lanes)
    if backend != "auto":
        raise BackendError(f"no back end is called {backend!r}; choose from {['auto', *BACKENDS]}")
    failures = []
    for name in BACKENDS:
        try:
            return _open(pack, name, precision, lanes)
        except BackendError as error:
            failures.append(str(error))
            if not isinstance(error, BackendUnavailableError):
                _log.warning("Passing over a back end: %s", error)
    raise BackendError("no back end can serve:\n  " + "\n  ".join(failures))


def runner_class(name: str) -> type[Runner]:
    """Import a back end, or raise BackendUnavailableError."""
    try:
        module = importlib.import_module(BACKENDS[name].module)
    except (ImportError, OSError) as error:
        raise BackendUnavailableError(f"{name} is not available: {error}") from error
    found: type[Runner] = getattr(module, BACKENDS[name].runner)
    found.require_hardware()
    return found


def _open(
    pack: Pack, name: str, precision: Precision | None, lanes: int
) -> tuple[Runner, Precision]:
    backend, kind = BACKENDS[name], runner_class(name)
    if precision is None and (platform := kind.platform()):
        precision = choose_precision(pack, platform, lambda each: _open(pack, name, each, lanes)[0])
    precision = precision or pack.precisions(backend.target)[-1]
    try:
        graphs = pack.networks(backend.target, precision), pack.segmenter(backend.target, precision)
        runner = kind(*graphs, lanes) if issubclass(kind, CpuRunner) else kind(*graphs)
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
