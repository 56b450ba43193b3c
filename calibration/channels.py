"""Which channels of a graph can take a gain for free, and which must take the same one.

ReLU, pooling, addition and concatenation commute with a positive gain per channel. So the
convolution or LayerNorm before them can apply one, and the layers after can undo it.
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from eyedge.calibration import editing as edit
from eyedge.calibration.activations import Tensor, channels_last

_PINNED = 0  # the channel to which every channel that must keep its values is tied
_COMMUTING = ("Add", "AveragePool", "LeakyRelu", "MaxPool", "Relu")


class ChannelTies:
    """Follows each channel from the node in `writers` that makes it to the nodes that read it."""

    def __init__(self, graph: ir.Graph) -> None:
        self.writers: set[ir.Node] = set()
        self._ties = DisjointSet([_PINNED])
        self._channels: dict[ir.Value, list[int]] = {}
        for node in graph:
            if not self._follow(node):
                for value in filter(None, node.inputs):
                    if not (edit.is_layer(node) and _same_axis(value, node)):
                        self._pin(value)
                self._start(node)
        for value in graph.outputs:
            self._pin(value)

    def is_free(self, value: ir.Value) -> bool:
        """Whether every channel of a tensor can take a gain."""
        return value in self._channels and self._ties[_PINNED] not in self._roots(value)

    def reconcile(self, wanted: Mapping[ir.Value, Tensor]) -> dict[ir.Value, Tensor]:
        """Every tensor's gains, when tied channels take the least that any of them wanted."""
        least = np.full(len(self._ties), np.inf, np.float32)
        for value, gains in wanted.items():
            np.minimum.at(least, self._roots(value), gains)
        least[np.isinf(least)] = 1
        settled = {value: least[self._roots(value)] for value in self._channels}
        return {value: gains for value, gains in settled.items() if (gains != 1).any()}

    def _roots(self, value: ir.Value) -> NDArray[np.intp]:
        return np.array([self._ties[channel] for channel in self._channels[value]])

    def _pin(self, value: ir.Value) -> None:
        for channel in self._channels.get(value, ()):
            self._ties.merge(_PINNED, channel)

    def _start(self, node: ir.Node) -> None:
        constants = all(value.is_initializer() for value in filter(None, node.inputs[1:]))
        normalises = node.op_type == "LayerNormalization" and constants
        if (node.op_type == "Conv" and edit.is_layer(node)) or (
            normalises and edit.array(edit.operand(node, 1)).ndim == 1
        ):
            first, count = len(self._ties), len(edit.array(edit.operand(node, 1)))
            self._channels[node.outputs[0]] = list(range(first, first + count))
            for channel in self._channels[node.outputs[0]]:
                self._ties.add(channel)
            self.writers.add(node)

    def _follow(self, node: ir.Node) -> bool:
        """Carry the channels of image-shaped inputs to the output, if the node commutes."""
        inputs = [value for value in node.inputs if value in self._channels and value]
        if len(inputs) != len(node.inputs) or any(map(_is_normalised, inputs)):
            return False
        columns = [self._channels[value] for value in inputs]
        if node.op_type == "Concat" and node.attributes.get_int("axis") in (1, -3):
            self._channels[node.outputs[0]] = [channel for part in columns for channel in part]
        elif node.op_type in _COMMUTING and len(set(map(len, columns))) == 1:
            for pair in zip(columns[0], columns[-1], strict=True):
                self._ties.merge(*pair)
            self._channels[node.outputs[0]] = columns[0]
        else:
            return False
        return True


def _is_normalised(value: ir.Value) -> bool:
    producer = value.producer()
    return producer is not None and producer.op_type == "LayerNormalization"


def _same_axis(value: ir.Value, layer: ir.Node) -> bool:
    """Whether a layer takes for channels the axis along which the tensor's writer scales."""
    return _is_normalised(value) == channels_last(value) == (layer.op_type != "Conv")
