"""Convert a graph to FP16, except for what FP16 cannot hold."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from eyedge.calibration import editing as edit
from eyedge.calibration.editing import name_of

_FLOAT, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
_LIMIT = float(np.finfo(np.float16).max) / 4  # with room for images unlike those measured

_MOVERS = {
    *("Concat", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Pad", "Relu", "Reshape"),
    *("Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
}
# Any other operator stays in FP32. That includes the normalisations, which square their input
# where no measurement can see it.
_CONVERTED = _MOVERS | {
    *("Add", "AveragePool", "BatchNormalization", "Clip", "Conv", "ConvTranspose", "Div", "Erf"),
    *("Gelu", "Gemm", "GlobalAveragePool", "HardSigmoid", "HardSwish", "LeakyRelu", "MatMul"),
    *("Mul", "PRelu", "ReduceMean", "Sigmoid", "Softmax", "Sub", "Tanh"),
    *("DequantizeLinear", "QuantizeLinear"),
}


def too_wide(model: ir.Model, peaks: Mapping[str, float]) -> set[str]:
    """Name the nodes that must stay in FP32: those that FP16 would break, and the head.

    `peaks` has the largest magnitude that each tensor was seen to reach.
    """

    def fits(value: ir.Value) -> bool:
        if not value.is_initializer():
            return peaks.get(name_of(value), 0) < _LIMIT
        # Such as the epsilon under a square root, which FP16 would round to zero.
        peak = np.abs(edit.array(value)).max(initial=0)
        return bool(peak == 0 or np.finfo(np.float16).smallest_normal <= peak < _LIMIT)

    head = set(edit.layers(model.graph)[-1:])
    wide = set()
    for node in model.graph:
        floats = [v for v in (*node.inputs, *node.outputs) if v is not None and v.dtype == _FLOAT]
        if node in head or head.intersection(node.predecessors()):
            head.add(node)
        if node in head or not all(map(fits, floats)):
            wide.add(name_of(node))
    return wide


def to_fp16(model: ir.Model, wide: set[str]) -> ir.Model:
    """Return the converted graph, whose input and output are still FP32.

    A Q/DQ pair computes in the type of the layers that read it.
    """
    model = model.clone()
    graph = model.graph
    half: set[ir.Node] = set()
    for node in reversed(graph):
        if node.op_type.endswith(("QuantizeLinear", "DequantizeLinear")):
            convert = half.issuperset(node.successors())
        else:
            convert = node.op_type in _CONVERTED and node.name not in wide
        if convert and not any(value.is_graph_output() for value in node.outputs):
            half.add(node)

    floats = {v for n in graph for v in (*n.inputs, *n.outputs) if v and v.dtype == _FLOAT}
    converted: dict[ir.Value, ir.Value] = {}
    for node in list(graph):
        wanted = _HALF if node in half else _FLOAT
        for index, value in enumerate(node.inputs):
            if value is not None and value in floats and value.dtype != wanted:
                if value not in converted:
                    converted[value] = _cast(graph, value, wanted)
                node.replace_input_with(index, converted[value])
        for value in floats.intersection(node.outputs):
            value.type = ir.TensorType(wanted)
    graph.sort()
    return model


def round_every_result(model: ir.Model) -> ir.Model:
    """Return an FP32 graph that rounds and overflows as an FP16 one does on a GPU.

    CPU runtimes compute an FP16 graph in FP32 throughout, which would hide both.
    """
    model = model.clone()
    graph = model.graph
    for value in list(graph.initializers.values()):
        if value.dtype == _HALF:
            edit.redirect(value, _cast(graph, value, _FLOAT), value.consumers())
    for node in list(graph):
        for value in node.outputs:
            if value.dtype != _HALF:
                continue
            value.type, readers = ir.TensorType(_FLOAT), value.consumers()
            if node.op_type == "Cast":
                node.attributes["to"] = ir.AttrInt64("to", _FLOAT)
            # A runtime rounds once after a convolution and the ReLU that it fuses with it.
            fused = [reader.op_type for reader in readers] == ["Relu"]
            if not fused and (node.op_type == "Relu" or node.op_type not in _MOVERS):
                edit.redirect(value, _cast(graph, _cast(graph, value, _HALF), _FLOAT), readers)
    return model


def _cast(graph: ir.Graph, value: ir.Value, to: ir.DataType) -> ir.Value:
    name = f"{name_of(value)}.{to.short_name()}"
    if value.is_initializer():
        return edit.add_constant(graph, name, edit.array(value).astype(to.numpy()))
    return edit.add_node(graph, "Cast", name, value, dtype=to, to=to)
