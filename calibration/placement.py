"""Which layers run in INT8, and which edges each kind of runtime wants quantised."""

from collections import defaultdict

import onnx_ir as ir

from eyedge.calibration.editing import operand
from eyedge.pack import Target

Edges = dict[ir.Value, set[ir.Node]]
"""For each quantised tensor, the nodes that read it quantised."""


def int8_layers(graph: ir.Graph, float_layers: int) -> list[ir.Node]:
    """The layers that multiply by fixed weights, except the first `float_layers` and the head."""
    layers = [
        node
        for node in graph
        if node.op_type in ("Conv", "Gemm", "MatMul")
        and operand(node, 1).is_initializer()
        and not operand(node, 0).is_initializer()
    ]
    return layers[float_layers:-1]


def quantised_edges(graph: ir.Graph, layers: list[ir.Node], target: Target) -> Edges:
    """Place activation quantisers.

    TensorRT fuses a convolution with the addition and activation after it, so it wants only the
    inputs and the skip branch quantised. CPU kernels also need each convolution's output to be.
    """
    convolutions = {node for node in layers if node.op_type == "Conv"}
    edges: Edges = defaultdict(set)
    for node in layers:
        edges[operand(node, 0)].add(node)

    depths: dict[ir.Node | None, int] = defaultdict(int)
    for node in graph:
        depths[node] = 1 + max((depths[before] for before in node.predecessors()), default=0)
        if node.op_type == "Add" and len(node.predecessors()) == 2:
            skip, branch = sorted(
                (operand(node, 0), operand(node, 1)), key=lambda value: depths[value.producer()]
            )
            if branch.producer() in convolutions:
                edges[skip].add(node)

    if target == "cpu":
        for node in convolutions | {node for readers in edges.values() for node in readers}:
            if node.op_type in ("Conv", "Add"):
                result = _after_relu(node.outputs[0])
                edges[result].update(result.consumers())
    return edges


def _after_relu(value: ir.Value) -> ir.Value:
    readers = value.consumers()
    return readers[0].outputs[0] if [node.op_type for node in readers] == ["Relu"] else value
