"""Even out the ranges of a tensor's channels, without changing what the network computes.

A tensor has one INT8 scale, so its faint channels get few levels. A gain per channel lifts them,
and the layers that read the tensor undo it in their weights. This is SmoothQuant for a transformer
and channel equalisation for a CNN.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from eyedge.calibration import editing as edit
from eyedge.calibration.activations import Activation, Tensor, channels_last, measure
from eyedge.calibration.channels import ChannelTies
from eyedge.calibration.editing import name_of, operand
from eyedge.calibration.placement import candidates
from eyedge.calibration.store import Store

# Powers of a channel's peak and of its weights' peak. Pairs that add up to 1 are SmoothQuant's.
_STRENGTHS = ((0.3, 0), (0.5, 0), (0.7, 0), (0.85, 0), (1, 0), (0.5, 0.5), (0.7, 0.3), (0.85, 0.15))
_LARGEST_GAIN = 64
_IMAGES_UNDER_PEAK = 0.95
_WORTH_A_NODE = 1.5  # how many times less noise justifies a multiplication at run time


def smooth(model: ir.Model, store: Store, inputs: Iterable[Tensor]) -> ir.Model:
    """Return an equivalent graph that loses less to quantisation."""
    model = model.clone()
    graph = model.graph
    read = dict.fromkeys(operand(layer, 0) for layer in candidates(graph, "tensorrt"))
    seen = measure(model, store, read, inputs)
    ties = ChannelTies(graph)
    wanted, explicit = {}, {}
    for value in read:
        readers = [node for node in value.consumers() if edit.is_layer(node)]
        gains, improvement = _best_gains(seen[name_of(value)], readers)
        if ties.is_free(value):
            wanted[value] = gains
        elif improvement >= _WORTH_A_NODE:
            explicit[value] = gains, readers

    gains_of = ties.reconcile(wanted)
    for node in graph:
        if edit.is_layer(node) and operand(node, 0) in gains_of:
            _undo(node, gains_of[operand(node, 0)])
        if node in ties.writers and node.outputs[0] in gains_of:
            _apply(node, gains_of[node.outputs[0]])
    for value, (gains, readers) in explicit.items():
        shaped = gains if channels_last(value) else gains.reshape(1, -1, 1, 1)
        lifted = edit.add_node(graph, "Mul", f"{name_of(value)}.smooth", value, shaped)
        edit.redirect(value, lifted, readers)
        for layer in readers:
            _undo(layer, gains)
    graph.sort()
    return model


def _best_gains(seen: Activation, readers: Sequence[ir.Node]) -> tuple[Tensor, float]:
    """The gains that leave the least noise after `readers`, and how many times less than none."""
    peaks = _floored(np.quantile(np.maximum(seen.highs, -seen.lows), _IMAGES_UNDER_PEAK, axis=0))
    weights = [edit.grouped_weights(layer) for layer in readers]
    largest = [np.abs(w).max(axis=3) for w in weights]
    energy = [np.einsum("gock,gock->goc", w, w) for w in weights]
    columns = _floored(np.max([w.max(axis=1).ravel() for w in largest], axis=0))

    def noise(gains: NDArray[np.floating]) -> float:
        """Rounding noise over signal in the outputs, were the input channels independent."""
        step = (peaks * gains).max() / (255 if seen.lows.min() >= 0 else 127)
        total = 0.0
        for w, most, squares in zip(weights, largest, energy, strict=True):
            gain, variance = (v.reshape(len(w), 1, -1) for v in (gains, seen.variances))
            from_inputs = (squares * (step / gain) ** 2).sum(axis=2)
            weight_steps = (most / gain).max(axis=2) / 63
            from_weights = weight_steps**2 * w.shape[3] * (variance * gain**2).sum(axis=2)
            signal = (squares * variance).sum(axis=2)
            floor = 0.01 * signal.mean() + 1e-30  # a channel that is all but dead counts for little
            total += float(np.mean((from_inputs + from_weights) / (signal + floor)))
        return total

    options = [np.ones_like(peaks)]
    for of_peaks, of_weights in _STRENGTHS:
        gains = columns**of_weights / peaks**of_peaks
        options.append(np.minimum(gains / (gains * peaks).max() * peaks.max(), _LARGEST_GAIN))
    noises = [noise(gains) + 1e-30 for gains in options]
    best = int(np.argmin(noises))
    return options[best].astype(np.float32), noises[0] / noises[best]


def _floored(peaks: NDArray[np.floating]) -> NDArray[np.float32]:
    return np.asarray(np.maximum(peaks, 1e-4 * peaks.max() + 1e-20), np.float32)


def _apply(writer: ir.Node, gains: Tensor) -> None:
    """Scale the output channels of a convolution or a LayerNorm."""
    for index, value in enumerate(writer.inputs):
        if index and value is not None:
            edit.set_constant(writer, index, (edit.array(value).T * gains).T)


def _undo(layer: ir.Node, gains: Tensor) -> None:
    """Scale a layer's weights so that it expects input channels with those gains."""
    grouped = edit.grouped_weights(layer)
    scaled = grouped / gains.reshape(len(grouped), 1, -1, 1)
    edit.set_constant(layer, 1, edit.ungrouped(layer, scaled))
