"""Typed access to the parts of an ONNX graph that calibration reads and rewrites."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray


def operand(node: ir.Node, index: int) -> ir.Value:
    """An input that the operator requires."""
    value = node.inputs[index]
    assert value is not None
    return value


def name_of(part: ir.Value | ir.Node) -> str:
    """A tensor's or node's name, which each has in a graph that has been tidied."""
    assert part.name is not None
    return part.name


def array(value: ir.Value) -> NDArray[Any]:
    """The array behind an initialiser."""
    assert value.const_value is not None
    return value.const_value.numpy()


def layers(graph: ir.Graph) -> list[ir.Node]:
    """The nodes that multiply a tensor by fixed weights, in order."""
    return [node for node in graph if is_layer(node)]


def is_layer(node: ir.Node) -> bool:
    """Whether a node is a 2D convolution or a matrix product, with fixed weights."""
    return (
        node.op_type in ("Conv", "Gemm", "MatMul")
        and not node.attributes.get_int("transA")
        and not operand(node, 0).is_initializer()
        and all(value.is_initializer() for value in filter(None, node.inputs[1:]))
        and array(operand(node, 1)).ndim == (4 if node.op_type == "Conv" else 2)
    )


def output_axis(layer: ir.Node) -> int:
    """The axis of a layer's weights that runs over its output channels."""
    return 0 if layer.op_type == "Conv" or layer.attributes.get_int("transB") else 1


def grouped_weights(layer: ir.Node) -> NDArray[np.float32]:
    """A layer's weights, shaped (groups, outputs in a group, inputs in a group, taps)."""
    rows = np.moveaxis(array(operand(layer, 1)), output_axis(layer), 0)
    groups = layer.attributes.get_int("group", 1)
    return rows.reshape(groups, len(rows) // groups, rows.shape[1], -1)


def ungrouped(layer: ir.Node, grouped: NDArray[Any]) -> NDArray[Any]:
    """Undo `grouped_weights`."""
    axis = output_axis(layer)
    rows = grouped.reshape(np.moveaxis(array(operand(layer, 1)), axis, 0).shape)
    return np.ascontiguousarray(np.moveaxis(rows, 0, axis))


def lower_bias(layer: ir.Node, shift: NDArray[np.float32]) -> None:
    """Take `shift` out of a layer's bias. A MatMul has one only if an addition follows it."""
    node, index = layer, 2
    if layer.op_type == "Conv" and not any(layer.inputs[2:]):
        assert layer.graph is not None
        layer.resize_inputs(3)
        layer.replace_input_with(2, add_constant(layer.graph, f"{name_of(layer)}.bias", 0 * shift))
    if len(uses := layer.outputs[0].uses()) == 1 and layer.op_type == "MatMul":
        node, index = next((use.node, 1 - use.idx) for use in uses)
    if node is not layer and node.op_type != "Add":
        return
    bias = node.inputs[index] if index < len(node.inputs) else None
    if bias is not None and bias.is_initializer() and array(bias).shape == shift.shape:
        set_constant(node, index, array(bias) - shift)


def add_constant(graph: ir.Graph, name: str, values: NDArray[Any]) -> ir.Value:
    """Add an initialiser."""
    tensor = ir.tensor(values, name=name)
    value = ir.Value(
        name=name,
        const_value=tensor,
        shape=ir.Shape(values.shape),
        type=ir.TensorType(tensor.dtype),
    )
    graph.register_initializer(value)
    return value


def set_constant(node: ir.Node, index: int, values: NDArray[Any]) -> None:
    """Give one node a new FP32 constant input. Other nodes that shared the old one keep it."""
    old, values = operand(node, index), np.ascontiguousarray(values, np.float32)
    if len(old.uses()) == 1:
        old.const_value, old.shape = ir.tensor(values, name=old.name), ir.Shape(values.shape)
    else:
        assert node.graph is not None
        name = f"{name_of(old)}.{name_of(node)}"
        node.replace_input_with(index, add_constant(node.graph, name, values))


def add_node(
    graph: ir.Graph,
    operator: str,
    name: str,
    *inputs: ir.Value | NDArray[Any],
    dtype: ir.DataType = ir.DataType.FLOAT,
    **attributes: Any,
) -> ir.Value:
    """Append a node, and return its output. Arrays among its inputs become initialisers."""
    values = [
        value if isinstance(value, ir.Value) else add_constant(graph, f"{name}.{index}", value)
        for index, value in enumerate(inputs)
    ]
    output = ir.Value(name=f"{name}.out", type=ir.TensorType(dtype))
    graph.append(ir.node(operator, values, attributes, outputs=[output], name=name))
    return output


def redirect(old: ir.Value, new: ir.Value, readers: Iterable[ir.Node]) -> None:
    """Make `readers` read `new` wherever they read `old`."""
    for node in readers:
        for index, value in enumerate(node.inputs):
            if value is old:
                node.replace_input_with(index, new)


def replace_output(graph: ir.Graph, new: ir.Value) -> None:
    """Make `new` the graph's output, under the name of the one that it replaces."""
    old = graph.outputs[0]
    name, old.name = old.name, f"{new.name}.in"
    new.name, new.shape = name, new.shape or old.shape
    graph.outputs[0] = new
