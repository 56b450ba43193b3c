"""A network's TensorRT engine for this GPU: from the cache, or built now."""

import logging
import subprocess
import sys
import tempfile
from pathlib import Path

from eyedge.errors import BackendError
from eyedge.pack import GraphFile
from eyedge.runtime import cache
from eyedge.runtime.host import l4t_release
from eyedge.runtime.tensorrt import builder
from eyedge.runtime.tensorrt.library import trt

_log = logging.getLogger(__name__)


def platform_of(gpu: object) -> object:
    """What an engine is tied to. `gpu` is whatever identifies the GPU and its driver."""
    return trt.__name__, trt.__version__, l4t_release(), gpu


def engine_plan(network: GraphFile, gpu: object) -> bytes:
    """Return the serialised engine."""
    platform = platform_of(gpu)
    return cache.read_or_build(
        cache.entry("engine", network.digest, platform, builder.OPTIONS),
        lambda: _build(network, cache.entry("timings", platform)),
    )


def _build(network: GraphFile, timings: Path) -> bytes:
    """Build in a child, which returns the builder's memory and may be killed without us."""
    _log.info("Building a TensorRT engine from %s. This happens once.", network.path.name)
    with tempfile.TemporaryDirectory(prefix="eyedge-") as scratch:
        plan = Path(scratch, "plan")
        # `-m` puts the working folder on the import path, so the child gets an empty one.
        files = (network.path.absolute(), plan, timings.absolute())
        # TensorRT-RTX calls the timing cache deprecated; JetPack's TensorRT needs it.
        command = [sys.executable, "-Wignore::DeprecationWarning", "-m", builder.__name__]
        child = subprocess.run([*command, *files], cwd=scratch, stdout=2, check=False)
        if child.returncode:
            cause = (
                f"it was killed by signal {-child.returncode}; memory may have run out"
                if child.returncode < 0
                else "its messages are above"
            )
            raise BackendError(f"the TensorRT build of {network.path.name} failed: {cause}")
        return plan.read_bytes()
