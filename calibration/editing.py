"""Typed access to the parts of an ONNX graph that calibration reads and rewrites."""

from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray


def operand(node: ir.Node, index: int) -> ir.Value:
    """An input that the operator requires."""
    value = node.inputs[index]
    assert value is not None
    return value


def name_of(value: ir.Value) -> str:
    """A tensor's name, which every tensor of a loaded graph has."""
    assert value.name is not None
    return value.name


def constant(node: ir.Node, index: int) -> NDArray[Any]:
    """The array behind an input that is an initialiser."""
    tensor = operand(node, index).const_value
    assert tensor is not None
    return tensor.numpy()


def add_constant(graph: ir.Graph, name: str, array: NDArray[Any]) -> ir.Value:
    """Add an initialiser."""
    tensor = ir.tensor(array, name=name)
    value = ir.Value(
        name=name, const_value=tensor, shape=ir.Shape(array.shape), type=ir.TensorType(tensor.dtype)
    )
    graph.register_initializer(value)
    return value


def set_constant(node: ir.Node, index: int, array: NDArray[Any]) -> None:
    """Give one node a new constant input. Other nodes that shared the old one keep it."""
    old = operand(node, index)
    if len(old.uses()) == 1:
        old.const_value = ir.tensor(array, name=old.name)
    else:
        assert node.graph is not None
        name = f"{name_of(old)}.{name_of(node.outputs[0])}"
        node.replace_input_with(index, add_constant(node.graph, name, array))
