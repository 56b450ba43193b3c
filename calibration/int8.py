"""Write explicit Q/DQ nodes into an FP32 graph, from one set of statistics for both targets."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from eyedge.calibration.editing import add_constant, constant, name_of, operand, set_constant
from eyedge.calibration.placement import int8_layers, quantised_edges
from eyedge.calibration.ranges import Activation, measure
from eyedge.pack import Target
from eyedge.pack.manifest import TARGETS

# Without VNNI, x86 kernels add pairs of products in 16 bits, which 8-bit weights can overflow.
_LARGEST_WEIGHT: dict[Target, int] = {"cpu": 63, "tensorrt": 127}
_SMALLEST_SCALE = float(np.finfo(np.float16).smallest_normal)


def calibrate(
    fp32: onnx.ModelProto, inputs: Iterable[NDArray[np.float32]]
) -> dict[str, Activation]:
    """Measure every tensor that either target quantises."""
    graph = ir.from_proto(fp32).graph
    channel_axes = {
        name_of(value): 1 if any(node.op_type == "Conv" for node in readers) else -1
        for target in TARGETS
        for value, readers in quantised_edges(graph, int8_layers(graph, 0), target).items()
    }
    return measure(fp32, channel_axes, inputs)


def to_int8(
    fp32: onnx.ModelProto, activations: dict[str, Activation], target: Target, float_layers: int
) -> onnx.ModelProto:
    """Return the graph with Q/DQ pairs. Its weights stay float, so that precisions share them."""
    model = ir.from_proto(fp32)
    graph = model.graph
    layers = int8_layers(graph, float_layers)
    edges = quantised_edges(graph, layers, target)
    for layer in layers:
        _quantise_weights(graph, layer, activations[name_of(operand(layer, 0))], target)
    for value in sorted(edges, key=name_of):
        scale, zero = _activation_grid(activations[name_of(value)], target)
        _insert_pair(graph, value, edges[value], name_of(value), scale, zero)
    graph.sort()
    return ir.to_proto(model)


def _activation_grid(seen: Activation, target: Target) -> tuple[NDArray[Any], NDArray[Any]]:
    """Scale and zero point: symmetric and signed for TensorRT, unsigned for CPUs."""
    if target == "tensorrt":
        scale = max(max(seen.high, -seen.low) / 127, _SMALLEST_SCALE)
        return np.array(scale, np.float32), np.array(0, np.int8)
    scale = max((seen.high - seen.low) / 255, _SMALLEST_SCALE)
    return np.array(scale, np.float32), np.array(round(-seen.low / scale), np.uint8)


def _quantise_weights(graph: ir.Graph, layer: ir.Node, seen: Activation, target: Target) -> None:
    weights = operand(layer, 1)
    axis = 0 if layer.op_type == "Conv" or layer.attributes.get_int("transB") else 1
    rows = np.moveaxis(constant(layer, 1), axis, 0)
    flat = rows.reshape(len(rows), -1)
    scale = np.maximum(np.abs(flat).max(axis=1) / _LARGEST_WEIGHT[target], _SMALLEST_SCALE)
    if target == "tensorrt":  # its graph goes on to FP16, scales included
        scale = scale.astype(np.float16).astype(np.float32)
    name = f"{name_of(layer.outputs[0])}.weights"
    _insert_pair(graph, weights, {layer}, name, scale, np.zeros(len(rows), np.int8), axis=axis)

    # Rounding the weights shifts each output's mean. Take that shift out of the bias.
    if layer.op_type == "Conv" and len(layer.inputs) == 3:
        error = np.rint(flat / scale[:, None]) * scale[:, None] - flat
        groups, channels = layer.attributes.get_int("group", 1), rows.shape[1]
        per_channel = error.reshape(groups, len(rows) // groups, channels, -1).sum(axis=3)
        shift = np.einsum("goc,gc->go", per_channel, seen.channel_means.reshape(groups, channels))
        set_constant(layer, 2, (constant(layer, 2) - shift.ravel()).astype(np.float32))


def _insert_pair(
    graph: ir.Graph,
    value: ir.Value,
    readers: set[ir.Node],
    name: str,
    scale: NDArray[Any],
    zero: NDArray[Any],
    **attributes: int,
) -> None:
    grid = [add_constant(graph, f"{name}.scale", scale), add_constant(graph, f"{name}.zero", zero)]
    uses = [use for use in value.uses() if use.node in readers]
    for operator in ("QuantizeLinear", "DequantizeLinear"):
        node = ir.node(operator, [value, *grid], attributes, name=f"{name}.{operator}")
        value = node.outputs[0]
        value.name = f"{node.name}.out"
        graph.append(node)
    for use in uses:
        use.node.replace_input_with(use.idx, value)
