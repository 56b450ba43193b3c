"""Class activation maps: a second output that shows where each finding's logit comes from.

A CNN averages its last feature map and gives that to a head. Weighting the map by the head's slope
splits the logit among the cells. The slope of a head with a hidden layer varies, so it is averaged
over the photographs that score highest.
"""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from eyedge.calibration import editing as edit
from eyedge.calibration.activations import Tensor, observe
from eyedge.calibration.photographs import Photographs
from eyedge.export.reference import Reference
from eyedge.pack.manifest import EVIDENCE, Evidence
from eyedge.runtime.onnxruntime import open_session

_PHOTOGRAPHS_PER_FINDING = 4
_NUDGE = 0.05  # of the pooled features' mean size


class Mapper(NamedTuple):
    """`pool` names the averaging node. `slopes` is shaped (outputs, channels)."""

    pool: str
    slopes: Tensor
    evidence: Evidence

    def attach(self, model: ir.Model) -> None:
        """Add the output to the graph of any precision. The logits' path is left as it is."""
        graph = model.graph
        features = edit.operand(graph.node(self.pool), 0)
        wide = edit.add_node(graph, "Cast", "evidence.in", features, to=ir.DataType.FLOAT)
        maps = edit.add_node(graph, "Conv", "evidence.map", wide, self.slopes[..., None, None])
        cells = self.evidence.cells
        maps.name, maps.shape = EVIDENCE, ir.Shape((1, len(self.slopes), cells, cells))
        graph.outputs.append(maps)


def find_mapper(reference: Reference, photographs: Photographs) -> Mapper | None:
    """Work out the maps of a network that ends in a spatial average and a head, if it does."""
    model, wanted = ir.load(reference.graph), reference.recipe.input
    pool = next((node for node in reversed(model.graph) if _is_spatial_average(node)), None)
    if pool is None or (head := _head(model, pool)) is None:
        return None
    session = open_session(reference.store.save(head, "head.onnx").path)
    pooled = edit.name_of(pool.outputs[0])

    def slopes(features: Tensor) -> Tensor:
        nudge = _NUDGE * np.abs(features).mean() + np.float32(1e-6)
        steps = np.eye(features.size + 1, features.size, dtype=np.float32) * nudge
        moved = (features + step.reshape(features.shape) for step in steps)
        logits = np.concatenate([session.run(None, {pooled: each})[0] for each in moved])
        return np.asarray((logits[:-1] - logits[-1]).T / nudge, np.float32)

    highest = np.argsort(-reference.parity, axis=0)[:_PHOTOGRAPHS_PER_FINDING].T
    rows = np.unique(highest).tolist()
    inputs = (wanted.on_device(photographs.crop(row)) for row in rows)
    seen = observe(model, reference.store, [pooled], inputs)
    at = {row: slopes(features) for row, (features,) in zip(rows, seen, strict=True)}
    means = [np.mean([at[row][n] for row in top], axis=0) for n, top in enumerate(highest)]
    evidence = Evidence(_shape(edit.operand(pool, 0))[2], wanted.size / wanted.side)
    return Mapper(edit.name_of(pool), np.array(means, np.float32), evidence)


def _shape(value: ir.Value) -> tuple[int, ...]:
    return value.shape.numpy() if value.shape and value.shape.is_static() else ()


def _is_spatial_average(node: ir.Node) -> bool:
    if node.op_type not in ("GlobalAveragePool", "ReduceMean"):
        return False
    before, after = _shape(edit.operand(node, 0)), _shape(node.outputs[0])
    square = len(before) == 4 and 2 <= before[2] == before[3] <= 256
    return square and after in (before[:2], (*before[:2], 1, 1))


def _head(model: ir.Model, pool: ir.Node) -> ir.Model | None:
    """The graph from the pool onwards, unless the image reaches the logits by another way too."""
    head = model.clone()
    pooled = head.graph.node(edit.name_of(pool)).outputs[0]
    given = ir.Value(name=pooled.name, shape=pooled.shape, type=pooled.type)
    pooled.name = f"{pooled.name}.unused"
    edit.redirect(pooled, given, pooled.consumers())
    head.graph.inputs.append(given)
    RemoveUnusedNodesPass()(head)
    if head.graph.inputs[0].uses() or not given.uses():
        return None
    head.graph.inputs.pop(0)
    return head
