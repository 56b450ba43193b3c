"""Bring a graph from any source to the form that calibration expects."""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from eyedge.calibration import editing as edit
from eyedge.calibration.activations import observe
from eyedge.calibration.store import Store
from eyedge.pack.model import INPUT, OUTPUT


def tidy(model: ir.Model, store: Store) -> ir.Model:
    """Return it with every constant an initialiser, and every tensor named and typed."""
    graph = model.graph
    for value in ir.convenience.create_value_mapping(graph).values():
        if value.name in (INPUT, OUTPUT):
            value.name = f"{value.name}.inner"
    graph.inputs[0].name, graph.outputs[0].name = INPUT, OUTPUT
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.NameFixPass()(model)
    _fold_constants(model, store)
    passes.RemoveUnusedNodesPass()(model)
    passes.RemoveUnusedOpsetsPass()(model)
    # An exporter's notes include stack traces, and with them the workstation's paths.
    parts: list[Any] = [model, graph, *graph, *ir.convenience.create_value_mapping(graph).values()]
    for part in parts:
        part.metadata_props.clear()
        part.doc_string = None
    return passes.ShapeInferencePass()(model).model


def _fold_constants(model: ir.Model, store: Store) -> None:
    """Compute once whatever does not depend on the image, such as a resized position embedding."""
    varying = set(model.graph.inputs)
    fixed: dict[ir.Value, None] = {}
    for node in model.graph:
        if varying.intersection(node.inputs):
            varying.update(node.outputs)
            fixed |= {v: None for v in node.inputs if v and v not in varying and v.producer()}
    shape = model.graph.inputs[0].shape
    assert shape is not None
    blank = np.zeros(shape.numpy(), np.float32)
    for results in observe(model, store, list(map(edit.name_of, fixed)), [blank]):
        for value, result in zip(fixed, results, strict=True):
            constant = edit.add_constant(model.graph, f"{value.name}.folded", result)
            edit.redirect(value, constant, value.consumers())
