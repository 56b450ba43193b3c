"""A TensorRT runtime specced from the real classes, whose engines compute with ONNX Runtime."""

import json
from unittest.mock import create_autospec

import numpy as np

from eyedge.runtime.onnxruntime import open_session


def simulated_runtime(trt, gpu, graphs):
    """`graphs` maps each plan that the real builder made to the ONNX file it came from."""
    runtime = create_autospec(trt.Runtime, spec_set=True)
    runtime.return_value.deserialize_cuda_engine = lambda plan: _engine(trt, gpu, graphs[plan])
    return runtime


def _engine(trt, gpu, graph):
    gpu.require_context()
    session = open_session(graph, simulate=True)
    shapes = {t.name: t.shape for t in (*session.get_inputs(), *session.get_outputs())}
    addresses = {}

    def tensor(name):
        size = 4 * int(np.prod(shapes[name]))
        return gpu.memory(addresses[name], size).view(np.float32).reshape(shapes[name])

    def compute():
        results = session.run(None, {"image": tensor("image")})
        for output, result in zip(session.get_outputs(), results, strict=True):
            tensor(output.name)[:] = result

    def set_tensor_address(name, memory):
        assert type(memory) is int
        addresses[name] = memory
        return name in shapes

    def execute_async_v3(stream_handle):
        assert type(stream_handle) is int
        gpu.enqueue("engine", compute, stream_handle)
        return addresses.keys() == shapes.keys()

    context = create_autospec(trt.IExecutionContext, spec_set=True, instance=True)
    context.set_tensor_address = set_tensor_address
    context.execute_async_v3 = execute_async_v3
    engine = create_autospec(trt.ICudaEngine, spec_set=True, instance=True)
    engine.num_io_tensors = len(shapes)
    engine.get_tensor_name = list(shapes).__getitem__
    engine.get_tensor_shape = lambda name: trt.Dims(shapes[name])
    engine.get_tensor_dtype = lambda name: trt.DataType.FLOAT
    engine.create_execution_context = lambda: context
    engine.create_engine_inspector = lambda: _inspector(trt, graph)
    context.engine = engine
    return engine


def _inspector(trt, graph):
    """Describes each convolution, in the JSON that TensorRT's guide shows."""
    import onnx_ir as ir

    def datatype(value):
        if value.producer() and value.producer().op_type == "DequantizeLinear":
            return "Thirty-two wide channel vectorized row major Int8 format"
        return f"Row major linear {'FP16' if value.dtype == ir.DataType.FLOAT16 else 'FP32'}"

    layers = [
        {
            "Name": node.name,
            "LayerType": "CaskConvolution",
            "Inputs": [{"Name": node.inputs[0].name, "Format/Datatype": datatype(node.inputs[0])}],
        }
        for node in ir.load(graph).graph
        if node.op_type == "Conv"
    ]
    inspector = create_autospec(trt.EngineInspector, spec_set=True, instance=True)
    inspector.get_engine_information = lambda _: json.dumps({"Layers": layers})
    return inspector
