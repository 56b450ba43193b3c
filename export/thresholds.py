"""Each output's thresholds: as the recipe states them, or fitted on its labelled images."""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from eyedge.calibration import operating_points as fit
from eyedge.calibration.journal import Journal, Table
from eyedge.calibration.whole_pack import graph_logits
from eyedge.errors import RecipeError, naming
from eyedge.evaluation.statistics import Array
from eyedge.export.model_recipe import AnyModel
from eyedge.export.recipe import Recipe
from eyedge.export.reference import Reference
from eyedge.export.sets import Sets
from eyedge.pack import Pack
from eyedge.pack.manifest import Validation
from eyedge.pack.model import Output, Refinement, sigmoid


def gate_outputs(gate: Reference, recipe: Recipe, sets: Sets) -> tuple[Output, ...]:
    """The quality model's outputs."""
    if (thresholds := gate.recipe.thresholds) is None:
        assert recipe.quality is not None
        assert sets.quality is not None
        grades = sets.quality.labelled.column("quality", fit.GRADES)
        with naming(recipe.quality.labels):
            scores = _scores([(gate, gate.fitting)])
            thresholds = fit.gate_thresholds(scores, grades, recipe.quality.rejects_caught)
        thresholds["sharp"] = recipe.quality.least_sharpness
    return tuple(Output(name, thresholds[name], None, 1, 0) for name in gate.recipe.outputs)


def finding_outputs(
    detectors: Sequence[Reference], recipe: Recipe, sets: Sets
) -> tuple[dict[str, tuple[Output, ...]], Validation | None]:
    """Each detector's outputs by its name, and how they do together."""
    thresholds = {k: v for model in detectors for k, v in (model.recipe.thresholds or {}).items()}
    # With nothing to say how far a poor image can be trusted, any positive refers.
    confident, validation = thresholds, None
    if (section := recipe.findings) and sets.findings:
        scores = _scores((model, model.fitting) for model in detectors)
        labels = sets.findings.labelled.labels(scores)
        targets = fit.Targets(section.specificity, section.sensitivity, section.priority)
        with naming(section.labels):
            thresholds = fit.finding_thresholds(scores, labels, targets, thresholds)
            validation = fit.combined_rule(scores, labels, thresholds)
        spoiled = _scores((model, model.spoiled) for model in detectors)
        confident = {k: fit.confident_threshold(spoiled[k], v) for k, v in thresholds.items()}
    outputs = {
        model.recipe.name: tuple(
            Output(name, thresholds[name], confident[name], 1, 0) for name in model.recipe.outputs
        )
        for model in detectors
    }
    return outputs, validation


def _scores(tables: Iterable[tuple[Reference, Table]]) -> dict[str, Array]:
    return {
        name: sigmoid(column)
        for model, table in tables
        for name, column in zip(model.recipe.outputs, table.T, strict=True)
    }


def plain_outputs(recipe: AnyModel) -> tuple[Output, ...]:
    """A refiner's or a phenotype's outputs, whose thresholds serve only to measure parity."""
    stated = recipe.thresholds or {}
    return tuple(Output(name, stated.get(name, 0.5), None, 1, 0) for name in recipe.outputs)


def refinement(reference: Reference, base: Pack, sets: Sets, journal: Journal) -> Refinement | None:
    """Its offset keeps the finding's threshold right: as many healthy eyes pass it as before."""
    if (wanted := reference.recipe.refines) is None:
        return None
    (name,) = reference.recipe.outputs
    holders = [(m, o) for m in base.manifest.detectors for o in m.outputs if o.name == name]
    if not holders:
        raise RecipeError(f"{base.label} has no finding {name!r} to refine")
    model, output = holders[0]
    table = graph_logits(base, model, model.graph("cpu", "fp32"), sets.parity, journal)
    healthy = sets.parity.labelled.column(name) == 0
    first, second = table[healthy, model.outputs.index(output)], reference.parity[healthy, 0]
    above = min(
        msgspec.structs.replace(output, threshold=wanted.above, confident=None).cut, output.cut
    )
    blended = np.sort(Refinement(above, wanted.weight, 0).blend(first, second)[first >= above])
    if not (alarms := int(np.sum(first >= output.cut))):
        raise RecipeError(
            f"{sets.parity.labelled.source}: {base.label} refers none of its healthy eyes for "
            f"{name}, so they cannot show where the refined threshold lies. Add more."
        )
    cut = float(blended[-alarms - 1 :][:2].mean())
    return Refinement(above, wanted.weight, output.cut - cut)
