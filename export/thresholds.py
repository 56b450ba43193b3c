"""Each output's thresholds: as the recipe states them, or fitted on its labelled images."""

from collections.abc import Iterable, Sequence

from eyedge.calibration import operating_points as fit
from eyedge.calibration.journal import Table
from eyedge.errors import naming
from eyedge.evaluation.statistics import Array
from eyedge.export.recipe import Recipe
from eyedge.export.reference import Reference
from eyedge.export.sets import Sets
from eyedge.pack.manifest import Output, Validation, sigmoid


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
