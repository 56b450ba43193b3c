"""Each output's thresholds: as the recipe states them, or fitted on its labelled images."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from eyedge.calibration import operating_points as fit
from eyedge.errors import RecipeError
from eyedge.evaluation.artefacts import spoil
from eyedge.evaluation.labels import LabelledSet
from eyedge.export.checkpoint import Reference
from eyedge.export.images import fundus_crops, progress
from eyedge.export.recipe import FindingLabels, QualityLabels
from eyedge.pack.manifest import Output, Validation
from eyedge.screening.decision import sigmoid


def gate_outputs(gate: Reference, section: QualityLabels | None, side: int) -> dict[str, Output]:
    """The quality model's outputs, by name."""
    if (thresholds := gate.recipe.thresholds) is None:
        assert section is not None
        labelled = LabelledSet.read(section.labels, section.split)
        grades = labelled.column("quality", fit.GRADES)
        rows, scores = _score([gate], labelled.files, side)
        with _naming(section.labels):
            thresholds = fit.gate_thresholds(scores, grades[rows], section.rejects_caught)
    return {name: Output(name, threshold, None) for name, threshold in thresholds.items()}


def finding_outputs(
    detectors: Sequence[Reference], section: FindingLabels | None, side: int
) -> tuple[dict[str, Output], Validation | None]:
    """Every detector's outputs by name, and how they do together."""
    stated = {k: v for model in detectors for k, v in (model.recipe.thresholds or {}).items()}
    if section is None:
        # With nothing to say how far a poor image can be trusted, any positive refers.
        return {name: Output(name, value, value) for name, value in stated.items()}, None

    labelled = LabelledSet.read(section.labels, section.split)
    labels = {name: labelled.column(name) for model in detectors for name in model.recipe.outputs}
    files = labelled.files
    rows, scores = _score(detectors, files, side)
    labels = {name: column[rows] for name, column in labels.items()}
    with _naming(section.labels):
        priority = section.priority or {}
        thresholds = fit.finding_thresholds(scores, labels, section.specificity, priority, stated)
        validation = fit.combined_rule(scores, labels, thresholds)
    healthy = [files[row] for row in np.compress(fit.healthy_eyes(labels), rows)]
    _, spoiled = _score(detectors, healthy, side, spoiled=True)
    outputs = {
        name: Output(name, threshold, fit.confident_threshold(spoiled[name], threshold))
        for name, threshold in thresholds.items()
    }
    return outputs, validation


def _score(
    models: Sequence[Reference], files: Sequence[Path], side: int, spoiled: bool = False
) -> tuple[list[int], dict[str, fit.Array]]:
    """The rows that show a fundus, and each output's probabilities on them."""
    rng = np.random.default_rng(0)
    rows = []
    scores: dict[str, list[float]] = {name: [] for model in models for name in model.recipe.outputs}
    for row, crop in fundus_crops(progress(files, "Fitting thresholds"), side):
        rows.append(row)
        shown = spoil(crop, rng) if spoiled else crop
        for model in models:
            for name, value in zip(model.recipe.outputs, sigmoid(model.logits(shown)), strict=True):
                scores[name].append(value)
    return rows, {name: np.array(values) for name, values in scores.items()}


@contextmanager
def _naming(labels: Path) -> Iterator[None]:
    try:
        yield
    except RecipeError as error:
        raise RecipeError(f"{labels}: {error}") from error
