"""Class activation maps: a second output that shows where each finding's logit comes from.

A CNN averages its last feature map and gives that to a head. Weighting the map by the head's slope
splits the logit among the cells. Where the head has a hidden layer, as MobileNetV3's does, the
slope differs from eye to eye, and the graph works it out.
"""

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from eyedge.calibration import editing as edit
from eyedge.calibration.activations import Tensor, observe
from eyedge.calibration.photographs import Photographs
from eyedge.export.reference import Reference
from eyedge.pack.model import EVIDENCE, Evidence
from eyedge.runtime.onnxruntime import open_session

_PHOTOGRAPHS_PER_FINDING = 4
_NUDGE = np.float32(0.01)
_ACTIVATIONS = ("HardSwish", "Relu", "Tanh")
_RESHAPING = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


class _Hidden(NamedTuple):
    """A hidden layer's activation node, and its weights shaped (units, channels)."""

    activation: str
    weights: Tensor


class Mapper(NamedTuple):
    """`slopes` is each logit's, to the output of the hidden layer or else of the `pool` node."""

    pool: str
    hidden: _Hidden | None
    slopes: Tensor
    evidence: Evidence

    def attach(self, model: ir.Model) -> None:
        """Add the output to the graph of any precision. The logits' path is left as it is."""
        graph, cells = model.graph, self.evidence.cells

        def add(operator: str, name: str, *inputs: Any, **attributes: Any) -> ir.Value:
            return edit.add_node(graph, operator, f"evidence.{name}", *inputs, **attributes)

        def input_of(node: str, name: str, shape: list[int]) -> ir.Value:
            wide = add("Cast", name, edit.operand(graph.node(node), 0), to=ir.DataType.FLOAT)
            return add("Reshape", f"{name}.flat", wide, np.array(shape))

        slopes: Tensor | ir.Value = self.slopes
        if self.hidden:
            units = input_of(self.hidden.activation, "units", [1, -1])
            operator = graph.node(self.hidden.activation).op_type
            above, below = (
                add(operator, f"{side}.active", add(side, side, units, np.array(_NUDGE)))
                for side in ("Add", "Sub")
            )
            live = add("Mul", "live", add("Sub", "rise", above, below), self.slopes / (2 * _NUDGE))
            slopes = add("MatMul", "slopes", live, self.hidden.weights)
        flat = add("MatMul", "cells", slopes, input_of(self.pool, "features", [-1, cells**2]))
        maps = add("Reshape", "maps", flat, np.array(shape := (1, len(self.slopes), cells, cells)))
        maps.name, maps.shape = EVIDENCE, ir.Shape(shape)
        graph.outputs.append(maps)


def find_mapper(reference: Reference, photographs: Photographs) -> Mapper | None:
    """Work out the maps of a network that ends in a spatial average and a shallow head."""
    model, wanted = ir.load(reference.graph), reference.recipe.input
    pool = next((node for node in reversed(model.graph) if _is_spatial_average(node)), None)
    if pool is None:
        return None
    layer, hidden, cut = _next(pool), None, pool
    if layer and edit.is_layer(layer) and (after := _next(layer)) and after.op_type in _ACTIVATIONS:
        weights = edit.grouped_weights(layer)[0, :, :, 0]
        if reference.recipe.stored_as == "fp16":  # so that it shares the layer's own copy
            weights = weights.astype(np.float16).astype(np.float32)
        hidden, cut = _Hidden(edit.name_of(after), np.ascontiguousarray(weights)), after
    head = _rest(model, cut)
    if head is None or len(edit.layers(head.graph)) != 1:
        return None
    slopes = _slopes(model, head, reference, photographs)
    evidence = Evidence(_shape(edit.operand(pool, 0))[2], wanted.size / wanted.side)
    return Mapper(edit.name_of(pool), hidden, slopes, evidence)


def _slopes(
    model: ir.Model, head: ir.Model, reference: Reference, photographs: Photographs
) -> Tensor:
    """Measured, so as to take in a softmax or a norm, on the photographs that score highest."""
    session = open_session(reference.store.save(head, "head.onnx").path)
    name = edit.name_of(head.graph.inputs[0])

    def at(features: Tensor) -> Tensor:
        steps = np.eye(features.size + 1, features.size, dtype=np.float32) * _NUDGE
        moved = (features + step.reshape(features.shape) for step in steps)
        logits = np.concatenate([session.run(None, {name: each})[0] for each in moved])
        return np.asarray((logits[:-1] - logits[-1]).T / _NUDGE, np.float32)

    highest = np.argsort(-reference.parity, axis=0)[:_PHOTOGRAPHS_PER_FINDING].T
    rows = np.unique(highest).tolist()
    inputs = (reference.recipe.input.on_device(photographs.crop(row)) for row in rows)
    seen = observe(model, reference.store, [name], inputs)
    found = {row: at(features) for row, (features,) in zip(rows, seen, strict=True)}
    return np.array([np.mean([found[r][n] for r in top], axis=0) for n, top in enumerate(highest)])


def _shape(value: ir.Value) -> tuple[int, ...]:
    return value.shape.numpy() if value.shape and value.shape.is_static() else ()


def _is_spatial_average(node: ir.Node) -> bool:
    if node.op_type not in ("GlobalAveragePool", "ReduceMean"):
        return False
    before, after = _shape(edit.operand(node, 0)), _shape(node.outputs[0])
    square = len(before) == 4 and 2 <= before[2] == before[3] <= 256
    return square and after in (before[:2], (*before[:2], 1, 1))


def _next(node: ir.Node) -> ir.Node | None:
    """The one node that computes with this one's output."""
    if len(readers := node.outputs[0].consumers()) != 1:
        return None
    return _next(readers[0]) if readers[0].op_type in _RESHAPING else readers[0]


def _rest(model: ir.Model, cut: ir.Node) -> ir.Model | None:
    """The graph after a node, unless the image reaches the logits by another way too."""
    rest = model.clone()
    output = rest.graph.node(edit.name_of(cut)).outputs[0]
    given = ir.Value(name=output.name, shape=output.shape, type=output.type)
    output.name = f"{output.name}.unused"
    edit.redirect(output, given, output.consumers())
    rest.graph.inputs.append(given)
    RemoveUnusedNodesPass()(rest)
    if rest.graph.inputs[0].uses() or not given.uses():
        return None
    rest.graph.inputs.pop(0)
    return rest
