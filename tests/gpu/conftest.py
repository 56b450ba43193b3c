"""`gpu` runs a test on the real GPU and on a simulated one. `simulated` is the latter alone."""

import ctypes
import importlib
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from eyedge.runtime.host import find_nvcc
from eyedge.runtime.tensorrt import kernel

_USE_CUDA = [f"eyedge.runtime.tensorrt.{name}" for name in ("memory", "pipeline", "runner")]


@pytest.fixture(scope="session")
def trt():
    try:
        return importlib.import_module("eyedge.runtime.tensorrt.library").trt
    except ImportError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def needs_int8(trt):
    def needs_int8():
        if trt.__name__ != "tensorrt" and tuple(map(int, trt.__version__.split(".")[:2])) < (1, 7):
            pytest.skip(f"TensorRT-RTX {trt.__version__} has no INT8 convolutions")

    return needs_int8


@pytest.fixture(scope="session")
def kernel_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("kernel") / "kernel.so"
    source = Path(__file__).with_name("kernel_on_cpu.cpp")
    flags = ["-O2", "-shared", "-fPIC", f"-I{kernel.SOURCE.parent}"]
    subprocess.run(["c++", *flags, "-o", library, source], check=True)
    return ctypes.CDLL(str(library))


@pytest.fixture(params=["discrete", "jetson"])
def simulated(request):
    with _simulation(request) as cuda:
        yield cuda


@pytest.fixture(params=["discrete", "jetson", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    """Stands for `pycuda.driver`."""
    if request.param != "real":
        with _simulation(request) as cuda:
            yield cuda
        return
    try:
        cuda = importlib.import_module("eyedge.runtime.tensorrt.runner").cuda
        cuda.init()
        cuda.Device(0)
    except Exception as error:  # noqa: BLE001 - pycuda's own errors cannot be named without it
        stop = pytest.fail if request.config.getoption("--require-gpu") else pytest.skip
        stop(f"no usable GPU: {error}")
    yield cuda


@contextmanager
def _simulation(request):
    trt = request.getfixturevalue("trt")
    from cuda.bindings import driver

    from eyedge.runtime.tensorrt import engines
    from tests.gpu.simulated_cuda import SimulatedCuda
    from tests.gpu.simulated_tensorrt import simulated_runtime

    cuda = SimulatedCuda(request.getfixturevalue("kernel_library"), request.param == "jetson")
    graphs = {}

    def engine_plan(network, gpu):
        plan = engines.engine_plan(network, gpu)
        graphs[plan] = network.path
        return plan

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(sys.modules, "pycuda", SimpleNamespace(driver=cuda))
        monkeypatch.setitem(sys.modules, "pycuda.driver", cuda)
        for name in filter(lambda name: name.startswith("cu"), dir(cuda)):
            monkeypatch.setattr(driver, name, getattr(cuda, name))
        if not find_nvcc():
            monkeypatch.setattr(kernel, "compile_kernel", lambda architecture: b"")
        for name in _USE_CUDA:
            monkeypatch.delitem(sys.modules, name, raising=False)
        runner = importlib.import_module(_USE_CUDA[-1])
        runner.engine_plan = engine_plan
        try:
            with patch.object(trt, "Runtime", simulated_runtime(trt, cuda, graphs)):
                yield cuda
        finally:
            for name in _USE_CUDA:
                del sys.modules[name]
