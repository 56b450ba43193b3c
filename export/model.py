"""Put one model in a pack folder, at every precision that keeps parity."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from eyedge.calibration.parity import Table, check_parity, golden_tolerance
from eyedge.errors import ParityError
from eyedge.export.checkpoint import Reference
from eyedge.export.graphs import variants
from eyedge.export.images import progress
from eyedge.export.weights import write_graphs
from eyedge.imaging import Pixels, Preprocess
from eyedge.pack import Model, Pack
from eyedge.pack.manifest import INPUT, Graph, Output
from eyedge.runtime.onnxruntime import open_session

_log = logging.getLogger(__name__)


class Crops(NamedTuple):
    calibration: Sequence[Pixels]
    check: Sequence[Pixels]
    golden: Sequence[Pixels]


class Exported(NamedTuple):
    model: Model
    golden: Table
    left_out: list[str]


def export_model(
    reference: Reference, outputs: Mapping[str, Output], crops: Crops, folder: Path
) -> Exported:
    """Write the graphs that agree with PyTorch. FP32 must; the others are left out if not."""
    recipe = reference.recipe
    ordered = tuple(outputs[name] for name in recipe.outputs)
    thresholds = [output.threshold for output in ordered]
    both, split = [*crops.check, *crops.golden], len(crops.check)
    wanted = np.array([reference.logits(crop) for crop in progress(both, "PyTorch")])

    entries, graphs, left_out = [], {}, []
    for variant in variants(reference, crops.calibration):
        file = f"{recipe.name}.{variant.label}.onnx"
        session = open_session(variant.graph.SerializeToString(), "cpu" not in variant.targets)
        got = _run(session, recipe.preprocess, both, file)
        errors = got[:split] - wanted[:split]
        try:
            parity = check_parity(got[:split], wanted[:split], thresholds, variant.precision)
            tolerance = golden_tolerance(errors, got[split:], wanted[split:], variant.precision)
        except ParityError as error:
            if variant.precision == "fp32":
                raise ParityError(f"{recipe.checkpoint}: in FP32, {error}") from error
            left_out.append(f"{file} is left out: {error}")
            _log.warning("%s", left_out[-1])
            continue
        _log.info("%s is within %.4f of PyTorch", file, parity.largest_change)
        entries.append(Graph(variant.precision, variant.targets, file, tolerance, parity))
        graphs[folder / file] = variant.graph

    weights = f"{recipe.name}.weights"
    write_graphs(graphs, folder / weights)
    model = Model(
        name=recipe.name,
        role=recipe.role,
        preprocess=recipe.preprocess,
        activation=recipe.activation,
        outputs=ordered,
        licence=recipe.licence,
        origin=recipe.origin,
        weights=weights,
        graphs=tuple(entries),
    )
    return Exported(model, wanted[split:], left_out)


def borrow_gate(lender: Pack, golden: Sequence[Pixels], folder: Path) -> Exported:
    """Copy another pack's quality model, with its thresholds."""
    gate = lender.manifest.gate
    for name in (gate.weights, *(graph.file for graph in gate.graphs)):
        shutil.copyfile(lender.folder / name, folder / name)
    fp32 = next(net.path for net in lender.networks("cpu", "fp32") if net.model is gate)
    return Exported(gate, _run(open_session(fp32), gate.preprocess, golden, fp32.name), [])


def _run(session: Any, preprocess: Preprocess, crops: Sequence[Pixels], name: str) -> Table:
    return np.concatenate(
        [session.run(None, {INPUT: preprocess(crop)})[0] for crop in progress(crops, name)]
    )
