"""What stands between a device and a network: its crop and channel order, and its kind of head.

Each is written twice on purpose. NumPy serves the reference and ONNX the graph, so the parity gate
checks the one against the other.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from eyedge.calibration import editing as edit
from eyedge.export.model_recipe import Input, ModelRecipe

_EXCLUDED = -1e4  # added to a logit, so that it takes no part in a maximum or a sum of exponentials


def adapt(tensor: NDArray[np.float32], wanted: Input) -> NDArray[np.float32]:
    """From what the device prepares to what the network takes."""
    start = wanted.margin
    cropped = tensor[:, :, start : start + wanted.size, start : start + wanted.size]
    return cropped[:, ::-1] if wanted.channels == "bgr" else cropped


def finding_logits(raw: NDArray[Any], recipe: ModelRecipe) -> NDArray[np.float32]:
    """From the network's outputs to one logit for each finding."""
    row = raw.reshape(-1).astype(np.float64)
    if recipe.activation == "softmax":
        total = np.logaddexp.reduce
        logits = [total(row[inside]) - total(row[~inside]) for inside in _members(recipe)]
    else:
        logits = [row[inside].max() for inside in _members(recipe)]
    return np.array([logits], np.float32)


def attach(model: ir.Model, recipe: ModelRecipe) -> None:
    """Build `adapt` and `finding_logits` into the network's graph."""
    graph, wanted = model.graph, recipe.input
    image = adapted = graph.inputs[0]
    readers = image.consumers()
    if wanted.size < wanted.side:
        bounds = [np.array([edge, edge]) for edge in (wanted.margin, wanted.margin + wanted.size)]
        adapted = edit.add_node(graph, "Slice", "centre", adapted, *bounds, np.array([2, 3]))
    if wanted.channels == "bgr":
        adapted = edit.add_node(graph, "Gather", "bgr", adapted, np.array([2, 1, 0]), axis=1)
    edit.redirect(image, adapted, readers)
    image.shape = ir.Shape((1, 3, wanted.side, wanted.side))

    members, logits = _members(recipe), graph.outputs[0]
    if recipe.activation == "softmax" or not np.array_equal(members, np.eye(recipe.width)):
        logits = edit.add_node(graph, "Reshape", "classes", logits, np.array([1, recipe.width]))
        if recipe.activation == "softmax":
            sums = (
                _log_sum(graph, "for", logits, members),
                _log_sum(graph, "against", logits, ~members),
            )
            logits = edit.add_node(graph, "Sub", "odds", *sums)
        else:
            logits = _largest(graph, "for", logits, members)[1]
    if logits.shape != (1, len(members)):
        logits = edit.add_node(graph, "Reshape", "findings", logits, np.array([1, len(members)]))
    logits.shape = ir.Shape((1, len(members)))
    graph.outputs[0] = logits
    graph.sort()


def _members(recipe: ModelRecipe) -> NDArray[np.bool_]:
    """Which of the network's outputs count towards each finding."""
    inside = np.array([np.isin(recipe.classes or (), names) for names in recipe.outputs.values()])
    # An ordinal head's output k says that the grade is above k: take that below a finding's lowest.
    return np.asarray(inside[:, 1:] & ~inside[:, :-1] if recipe.activation == "ordinal" else inside)


def _largest(
    graph: ir.Graph, name: str, logits: ir.Value, members: NDArray[np.bool_]
) -> tuple[ir.Value, ir.Value]:
    mask = np.where(members, 0, _EXCLUDED).astype(np.float32)
    rows = edit.add_node(graph, "Add", f"{name}.rows", logits, mask)
    return rows, edit.add_node(graph, "ReduceMax", f"{name}.largest", rows, np.array([1]))


def _log_sum(graph: ir.Graph, name: str, logits: ir.Value, members: NDArray[np.bool_]) -> ir.Value:
    """The largest is taken out first, since a runtime's own ReduceLogSumExp may overflow."""
    rows, largest = _largest(graph, name, logits, members)
    rest = edit.add_node(graph, "Sub", f"{name}.rest", rows, largest)
    total = edit.add_node(graph, "ReduceLogSumExp", f"{name}.total", rest, np.array([1]))
    return edit.add_node(graph, "Add", name, total, largest)
