"""Write explicit Q/DQ nodes into an FP32 graph, from one set of statistics for both targets."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from eyedge.calibration import editing as edit
from eyedge.calibration.activations import Tensor, measure
from eyedge.calibration.editing import name_of, operand
from eyedge.calibration.placement import candidates, quantised_edges
from eyedge.calibration.ranges import Method, Range, choose_range
from eyedge.calibration.rounding import input_moments, round_together
from eyedge.calibration.stem import in_grey_levels
from eyedge.calibration.store import Store
from eyedge.imaging import Preprocess
from eyedge.pack import Target

# Without VNNI, x86 kernels add pairs of products in 16 bits, which 8-bit weights can overflow.
_LARGEST_WEIGHT: dict[Target, int] = {"cpu": 63, "tensorrt": 127}
# TensorRT's graph goes on to FP16, scales included.
_SMALLEST_SCALE: dict[Target, float] = {"cpu": 1e-9, "tensorrt": 2.0**-14}
_IMAGES_FOR_ROUNDING = 32


class _Weights(NamedTuple):
    """Each output channel's scale, and how far rounding shifts its mean.

    `levels` is None where plain rounding serves, and the graph can share the float weights.
    """

    scale: Tensor
    shift: Tensor
    levels: NDArray[np.int8] | None


class Quantiser:
    """An FP32 graph and its measured activations, from which any INT8 variant is quick to make."""

    def __init__(
        self,
        model: ir.Model,
        store: Store,
        preprocess: Preprocess | None,
        inputs: Callable[[], Iterable[Tensor]],
    ) -> None:
        self._plain = model
        self._grey, self._exact = in_grey_levels(model, preprocess) if preprocess else (model, {})
        layers = candidates(self._grey.graph, "cpu")
        self._layers = {name_of(layer): layer for layer in layers}
        edges = quantised_edges(self._grey.graph, set(layers), "cpu")
        self._seen = measure(self._grey, store, edges, inputs())
        some = itertools.islice(inputs(), _IMAGES_FOR_ROUNDING)
        self._moments = input_moments(self._grey, store, layers, some)
        self._range = functools.cache(lambda name, method: choose_range(self._seen[name], method))
        self._weights = functools.cache(self._fit_weights)

    def candidates(self, target: Target) -> list[str]:
        """The names of the layers that may run in INT8."""
        return list(map(name_of, candidates(self._plain.graph, target)))

    def quantise(self, layers: Collection[str], target: Target, method: Method) -> ir.Model:
        """The graph with those layers in INT8."""
        has_stem = any(self._input(layer) in self._exact for layer in layers)
        model = (self._grey if has_stem else self._plain).clone()
        graph = model.graph
        chosen = [node for node in graph if node.name in layers]
        edges = quantised_edges(graph, set(chosen), target)
        for layer in chosen:
            scale, shift, levels = self._weights(name_of(layer), target)
            name, zero = f"{name_of(layer)}.weights", np.zeros(len(scale), np.int8)
            axis = edit.output_axis(layer)
            _insert_pair(graph, operand(layer, 1), {layer}, name, scale, zero, levels, axis=axis)
            edit.lower_bias(layer, shift)
        for value, edge in edges.items():
            like = name_of(edge.like)
            scale, zero = _activation_grid(
                self._exact.get(like) or self._range(like, method), target
            )
            _insert_pair(graph, value, edge.readers, name_of(value), scale, zero)
        graph.sort()
        return model

    def _input(self, layer: str) -> str:
        return name_of(operand(self._layers[layer], 0))

    def _fit_weights(self, name: str, target: Target) -> _Weights:
        weights, largest = (
            edit.grouped_weights(layer := self._layers[name]),
            _LARGEST_WEIGHT[target],
        )
        peaks = np.abs(weights).max(axis=(2, 3), keepdims=True)
        scale = np.maximum(peaks / largest, _SMALLEST_SCALE[target]).astype(np.float32)
        if target == "tensorrt":
            scale = scale.astype(np.float16).astype(np.float32)
        levels, stored = np.rint(weights / scale), None
        # With TensorRT's 8 bits the weights' error is slight beside the activations'.
        if target == "cpu" and name in self._moments:
            rows = (weights / scale).reshape(*weights.shape[:2], -1)
            levels = round_together(rows, self._moments[name], largest).reshape(weights.shape)
            stored = edit.ungrouped(layer, levels)
        error = (levels * scale - weights).sum(axis=3)
        means = self._seen[self._input(name)].means.reshape(len(weights), -1)
        return _Weights(scale.ravel(), np.einsum("goc,gc->go", error, means).ravel(), stored)


def shift_logits(model: ir.Model, shift: Tensor) -> None:
    """Add a constant to each of the graph's outputs."""
    graph = model.graph
    edit.replace_output(graph, edit.add_node(graph, "Add", "shift", graph.outputs[0], shift))


def _activation_grid(covered: Range, target: Target) -> tuple[NDArray[Any], NDArray[Any]]:
    """Scale and zero point: symmetric and signed for TensorRT, unsigned for CPUs."""
    (low, high), smallest = covered, _SMALLEST_SCALE[target]
    if target == "tensorrt":
        return np.array(max(high / 127, -low / 127, smallest), np.float32), np.array(0, np.int8)
    scale = max((high - low) / 255, smallest)
    return np.array(scale, np.float32), np.array(round(-low / scale), np.uint8)


def _insert_pair(
    graph: ir.Graph,
    value: ir.Value,
    readers: set[ir.Node],
    name: str,
    scale: NDArray[Any],
    zero: NDArray[Any],
    stored: NDArray[np.int8] | None = None,
    **attributes: Any,
) -> None:
    """Make `readers` read `value` through a Q/DQ pair, or `stored` levels through a DQ alone."""
    grid = [edit.add_constant(graph, f"{name}.scale", scale)]
    grid.append(edit.add_constant(graph, f"{name}.zero", zero))
    if stored is None:
        attributes["dtype"] = grid[1].dtype
        levels = edit.add_node(graph, "QuantizeLinear", f"{name}.q", value, *grid, **attributes)
    else:
        levels = edit.add_constant(graph, f"{name}.levels", stored)
    attributes["dtype"] = ir.DataType.FLOAT
    rounded = edit.add_node(graph, "DequantizeLinear", f"{name}.dq", levels, *grid, **attributes)
    edit.redirect(value, rounded, readers)
