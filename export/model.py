"""Put one model in a pack folder, at every precision that keeps parity."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from eyedge.calibration.comparison import Comparison
from eyedge.calibration.journal import Journal, Table
from eyedge.calibration.parity import Gate
from eyedge.calibration.photographs import Photographs
from eyedge.calibration.scoring import ONNXRUNTIME
from eyedge.calibration.store import Store, narrow
from eyedge.calibration.variants import Plan, Variant, Workshop
from eyedge.calibration.whole_pack import recheck
from eyedge.errors import ParityError
from eyedge.export.evidence import Mapper, find_mapper
from eyedge.export.golden import golden_tolerance
from eyedge.export.reference import Reference
from eyedge.imaging import Pixels
from eyedge.pack import Model, Pack
from eyedge.pack.model import Graph, Refinement, deciles_of


class Exported(NamedTuple):
    """`model` is None if not even FP32 passed. `logits` has each graph's on the parity set."""

    model: Model | None
    golden: Table
    logits: dict[str, Table]
    comparisons: list[Comparison]
    sensitivity: dict[str, float]


def export_model(
    reference: Reference,
    gate: Gate,
    calibration: Photographs,
    golden: Sequence[Pixels],
    refines: Refinement | None,
    journal: Journal,
    folder: Path,
) -> Exported:
    """Make the model's variants, and write those that pass into `folder`."""
    recipe, preprocess = reference.recipe, reference.recipe.input.on_device
    in_fp16 = recipe.stored_as == "fp16"
    plan = Plan(recipe.name, recipe.view, preprocess, recipe.precisions, recipe.ranges, in_fp16)
    workshop = Workshop(
        plan, gate, calibration, list(map(preprocess, golden)), reference.store, journal
    )
    workshop.make(reference.graph)

    last = {variant.file: variant for variant in workshop.tried}
    store = Store(folder / f"{recipe.name}.weights")
    drawn = recipe.role == "detector" and recipe.view != "circle"
    mapper = find_mapper(reference, gate.photographs.seen_as(recipe.view)) if drawn else None
    shipped = (_ship(variant, reference, mapper, store) for variant in last.values())
    graphs = list(filter(None, shipped))
    model = None
    if workshop.tried[0].comparison.passed:
        model = Model(
            name=recipe.name,
            role=recipe.role,
            view=recipe.view,
            refines=refines,
            when=recipe.when,
            preprocess=preprocess,
            outputs=tuple(gate.rules.outputs[recipe.name]),
            evidence=mapper.evidence if mapper else None,
            deciles=deciles_of(reference.parity),
            licence=recipe.licence,
            origin=recipe.origin,
            layers=len(workshop.layers),
            weights=store.weights.name,
            graphs=tuple(graphs),
            left_out={f: v.comparison.reason() for f, v in last.items() if not v.comparison.passed},
        )
    logits = {file: variant.logits for file, variant in last.items()}
    comparisons = [variant.comparison for variant in workshop.tried]
    return Exported(model, reference.golden, logits, comparisons, workshop.sensitivity)


def borrow_gate(
    lender: Pack, gate: Gate, golden: Sequence[Pixels], journal: Journal, folder: Path
) -> Exported:
    """Copy another pack's quality model, with its thresholds, and gate it on these images."""
    model, logits, comparisons = recheck(lender, lender.manifest.gate, gate, journal)
    return Exported(model, copy_model(lender, model, golden, folder), logits, comparisons, {})


def copy_model(lender: Pack, model: Model, golden: Sequence[Pixels], folder: Path) -> Table:
    """Copy the files of another pack's model, and return its logits for the golden cases."""
    for name in model.files:
        shutil.copyfile(lender.folder / name, folder / name)
    infer = ONNXRUNTIME.load(lender.folder / model.graph("cpu", "fp32").file)
    return np.concatenate([infer(model.preprocess(crop)) for crop in golden])


def _ship(
    variant: Variant, reference: Reference, mapper: Mapper | None, store: Store
) -> Graph | None:
    """Write a variant that has passed the gate, and that a device can check. Fail it otherwise."""
    if not (comparison := variant.comparison).passed:
        return None
    try:
        errors = variant.logits - reference.parity
        tolerance = golden_tolerance(errors, variant.golden, reference.golden, variant.precision)
    except ParityError as error:
        comparison.passed, comparison.failures = False, [str(error)]
        return None
    model = ir.load(variant.saved.path)
    if mapper:
        mapper.attach(model)
    narrow(model)
    store.save(model, variant.file)
    wider = variant.wider_layers
    return Graph(
        variant.precision, variant.targets, variant.file, tolerance, wider, comparison.summary()
    )
