"""The real TensorRT parser and builder, and the real nvcc. None of them needs a GPU."""

import dataclasses
import importlib

import pytest

from eyedge.errors import BackendError
from eyedge.pack import PRECISIONS, Pack
from eyedge.runtime.host import find_nvcc
from eyedge.runtime.tensorrt.kernel import compile_kernel


@pytest.fixture
def engine_plan(trt):
    return importlib.import_module("eyedge.runtime.tensorrt.engines").engine_plan


def test_every_shipped_graph_builds(engine_plan):
    sizes = {
        network.path.name: len(engine_plan(network, "a GPU"))
        for precision in PRECISIONS
        for network in Pack().networks("tensorrt", precision)
    }
    shipped = [graph for model in Pack().manifest.models for graph in model.graphs]
    assert sizes.keys() == {graph.file for graph in shipped if "tensorrt" in graph.targets}
    assert sizes["detector.fp16.onnx"] < 0.9 * sizes["detector.fp32.onnx"]  # narrower weights


def test_an_engine_is_rebuilt_only_when_its_key_changes(engine_plan, trt, monkeypatch, caplog):
    caplog.set_level("INFO", "eyedge")
    network = Pack().networks("tensorrt", "fp16")[0]

    def builds(network, gpu):
        caplog.clear()
        engine_plan(network, gpu)
        return "Building a TensorRT engine" in caplog.text

    assert builds(network, "Orin Nano")
    assert not builds(network, "Orin Nano")
    assert builds(network, "Orin NX")
    assert builds(dataclasses.replace(network, digest="retrained"), "Orin Nano")
    monkeypatch.setattr(trt, "__version__", "99.0")
    assert builds(network, "Orin Nano")


def test_a_graph_that_tensorrt_rejects_is_an_error_with_its_cause(engine_plan, capfd):
    for_the_cpu = Pack().networks("cpu", "int8")[1]
    with pytest.raises(BackendError, match=r"build of detector\.int8-cpu\.onnx failed"):
        engine_plan(for_the_cpu, "a GPU")
    out, err = capfd.readouterr()
    assert not out
    assert "TensorRT cannot" in err


@pytest.mark.skipif(not find_nvcc(), reason="nvcc is not installed")
def test_the_kernel_compiles_for_orin():
    cubin = compile_kernel("sm_87")
    assert cubin.startswith(b"\x7fELF")
    assert b"preprocess" in cubin
