"""Even out the ranges of a tensor's channels, without changing what the network computes.

A tensor has one INT8 scale, so its faint channels get few levels. ReLU, pooling and addition
commute with a positive gain per channel: the convolutions before them can apply one, and those
after can undo it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from eyedge.calibration.editing import constant, name_of, operand, set_constant
from eyedge.calibration.ranges import measure

_COMMUTING = ("Relu", "MaxPool", "Add")
_STRENGTH = 0.7  # at 1 the weights would take on all of the activations' unevenness
_LARGEST_GAIN = 16


@dataclass
class _Stream:
    """Tensors that must share their gains, and the convolutions that write and read them."""

    values: set[ir.Value] = field(default_factory=set)
    writers: set[ir.Node] = field(default_factory=set)
    readers: set[ir.Node] = field(default_factory=set)


def equalise(fp32: onnx.ModelProto, inputs: Iterable[NDArray[np.float32]]) -> onnx.ModelProto:
    """Return an equivalent graph that loses less to quantisation."""
    model = ir.from_proto(fp32)
    streams: list[_Stream] = []
    for node in model.graph:
        if _is_plain_convolution(node) and not any(node in seen.writers for seen in streams):
            streams.extend(filter(None, [_stream_from(node.outputs[0])]))
    read = [[name_of(operand(node, 0)) for node in stream.readers] for stream in streams]
    activations = measure(fp32, {name: 1 for names in read for name in names}, inputs)
    for stream, names in zip(streams, read, strict=True):
        peaks = np.max([activations[name].channel_peaks for name in names], axis=0)
        gains = (np.maximum(peaks.max(), 1e-6) / np.maximum(peaks, 1e-6)) ** _STRENGTH
        gains = np.minimum(gains, _LARGEST_GAIN).astype(np.float32)
        for node in stream.writers:
            set_constant(node, 1, constant(node, 1) * gains[:, None, None, None])
            if len(node.inputs) == 3:
                set_constant(node, 2, constant(node, 2) * gains)
        for node in stream.readers:
            set_constant(node, 1, constant(node, 1) / gains[:, None, None])
    return ir.to_proto(model)


def _stream_from(start: ir.Value) -> _Stream | None:
    """Follow a tensor both ways to the convolutions around it. None if anything else touches it."""
    stream, frontier = _Stream(), [start]
    while frontier:
        if (value := frontier.pop()) in stream.values:
            continue
        stream.values.add(value)
        if (producer := value.producer()) is None or value.is_graph_output():
            return None
        for node in (producer, *value.consumers()):
            if _is_plain_convolution(node):
                (stream.writers if node is producer else stream.readers).add(node)
            elif node.op_type in _COMMUTING:
                frontier += [*filter(None, node.inputs), node.outputs[0]]
            else:
                return None
    same_width = len({len(constant(node, 1)) for node in stream.writers}) == 1
    return stream if same_width and stream.readers else None


def _is_plain_convolution(node: ir.Node) -> bool:
    return (
        node.op_type == "Conv"
        and node.attributes.get_int("group", 1) == 1
        and all(value is not None and value.is_initializer() for value in node.inputs[1:])
    )
