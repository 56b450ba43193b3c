"""Which layers can run in INT8, and which edges each kind of runtime wants quantised."""

import math
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import onnx_ir as ir

from eyedge.calibration.editing import grouped_weights, layers, operand
from eyedge.pack import Target

_KEEP_VALUES = ("Concat", "MaxPool")
_CLAMPS = ("Relu", "Clip")


class Edge(NamedTuple):
    """A quantised tensor: the nodes that read it so, and the tensor whose range it takes."""

    readers: set[ir.Node]
    like: ir.Value


def candidates(graph: ir.Graph, target: Target) -> list[ir.Node]:
    """The layers worth quantising.

    That leaves out the head and whatever else works on pooled features, which costs no time. For
    TensorRT it also leaves out a stem, whose three channels cannot fill an INT8 kernel.
    """
    return [
        layer
        for layer in layers(graph)[:-1]
        if not _pooled(layer) and (target == "cpu" or not _is_stem(layer))
    ]


def quantised_edges(
    graph: ir.Graph, chosen: Collection[ir.Node], target: Target
) -> dict[ir.Value, Edge]:
    """Place activation quantisers for the `chosen` layers.

    TensorRT fuses a convolution with the addition and activation after it, so it wants only the
    inputs and the skip branch quantised. CPU kernels also need both inputs of that addition to be.
    """
    edges: dict[ir.Value, Edge] = {}

    def quantise(value: ir.Value, reader: ir.Node, like: ir.Value | None = None) -> None:
        alone = like is not None and len(value.consumers()) == 1
        edges.setdefault(value, Edge(set(), like if like and alone else value)).readers.add(reader)

    def wholly(value: ir.Value) -> bool:
        return value in edges and edges[value].readers >= set(value.consumers())

    depths = _depths(graph)
    for node in reversed(graph):
        result = node.outputs[0]
        if node in chosen:
            quantise(operand(node, 0), node)
        elif node.op_type == "Add" and len(node.predecessors()) == 2:
            skip, branch = sorted(filter(None, node.inputs), key=lambda v: depths[v.producer()])
            if (last := branch.producer()) in chosen and last and last.op_type == "Conv":
                quantise(skip, node)
                if target == "cpu" and wholly(_after_clamp(result)):
                    quantise(branch, node)
        elif node.op_type in (*_KEEP_VALUES, "AveragePool") and wholly(result):
            like = edges[result].like if node.op_type in _KEEP_VALUES else None
            for value in filter(None, node.inputs):
                if not value.is_initializer():
                    quantise(value, node, like)
    return edges


def _pooled(layer: ir.Node) -> bool:
    groups, outputs = grouped_weights(layer).shape[:2]
    shape = layer.outputs[0].shape
    return shape is not None and shape.is_static() and math.prod(shape.numpy()) == groups * outputs


def _is_stem(layer: ir.Node) -> bool:
    groups, _, inputs, _ = grouped_weights(layer).shape
    return bool(groups * inputs <= 3)


def _depths(graph: ir.Graph) -> dict[ir.Node | None, int]:
    depths: dict[ir.Node | None, int] = defaultdict(int)
    for node in graph:
        depths[node] = 1 + max((depths[before] for before in node.predecessors()), default=0)
    return depths


def _after_clamp(value: ir.Value) -> ir.Value:
    readers = value.consumers()
    return readers[0].outputs[0] if len(readers) == 1 and readers[0].op_type in _CLAMPS else value
