"""Post-training quantisation as ONNX Runtime's and NNCF's guides give it, each on its runtime."""

import nncf
import openvino
from onnxruntime import InferenceSession, quantization


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, name, inputs):
        self._feeds = ({name: tensor} for tensor in inputs)

    def get_next(self):
        return next(self._feeds, None)


def onnxruntime(graph, inputs):
    prepared, quantised = graph.with_name("prepared.onnx"), graph.with_name("quantised.onnx")
    quantization.quant_pre_process(graph, prepared, skip_symbolic_shape=True)  # shapes are fixed
    name = InferenceSession(prepared).get_inputs()[0].name
    quantization.quantize_static(prepared, quantised, _Reader(name, inputs))
    session = InferenceSession(quantised, providers=["CPUExecutionProvider"])
    return lambda tensor: session.run(None, {name: tensor})[0]


def openvino_nncf(graph, inputs):
    """A transformer is declared as one, which turns SmoothQuant on."""
    core = openvino.Core()
    model = core.read_model(graph)
    attends = any(step.get_type_name() == "Softmax" for step in model.get_ops())
    kind = nncf.ModelType.TRANSFORMER if attends else None
    model = nncf.quantize(model, nncf.Dataset(inputs), model_type=kind, subset_size=len(inputs))
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    compiled = core.compile_model(model, "CPU", settings)
    return lambda tensor: compiled(tensor)[0]
