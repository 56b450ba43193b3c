"""The photographs that a recipe names, divided among their jobs."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eyedge.calibration import operating_points as fit
from eyedge.calibration import selection
from eyedge.calibration.photographs import Photographs
from eyedge.errors import naming
from eyedge.evaluation.labels import LabelledSet, any_disease
from eyedge.export.recipe import Recipe
from eyedge.imaging import Subject

_MOST_HELD_BACK = 600  # images, when the parity set has to come from the calibration images


class Sets(NamedTuple):
    """`findings` and `quality` set thresholds. `healthy` is the part of `findings` with none."""

    calibration: selection.CalibrationSet | None
    parity: Photographs
    findings: Photographs | None
    healthy: Photographs | None
    quality: Photographs | None


def gather(recipe: Recipe, side: int) -> Sets:
    """Read every set, so that a fault in any of them is found before the long work starts."""

    @functools.cache
    def read(source: Path, split: str | None, view: Subject = recipe.view) -> Photographs:
        return Photographs.read(recipe.read(source, split), side, view)

    names, section = recipe.finding_names, recipe.calibration
    findings = healthy = quality = None
    if recipe.findings:
        findings = read(recipe.findings.labels, recipe.findings.split)
        for model in recipe.models:
            for name in model.outputs if model.role == "detector" and not model.thresholds else ():
                column = findings.labelled.column(name)
                with naming(recipe.findings.labels):
                    fit.require_both_classes(name, column)
        labels = findings.labelled.labels(names) or {"": findings.labelled.column(names[0])}
        healthy = findings.take(np.flatnonzero(any_disease(labels) == 0).tolist())
    if recipe.quality:
        quality = read(recipe.quality.labels, recipe.quality.split, "fundus")
        quality.labelled.column("quality", fit.GRADES)

    parity = read(recipe.parity.images, recipe.parity.split) if recipe.parity else findings
    if section is None:
        assert parity is not None
        return Sets(None, parity, findings, healthy, quality)
    pool = recipe.read(section.images, section.split)
    if parity is None or set(pool.patients) <= set(parity.labelled.patients):
        parity = (
            _hold_back(pool, section.size, side, recipe.view)
            if parity is None
            else _part(parity, section.size)
        )
    barred = {*parity.labelled.patients, *parity.digests}
    if section.record:
        calibration = selection.rebuild(section.record, pool, names, side, barred, recipe.view)
    else:
        calibration = selection.draw(pool, section.size, names, side, barred, recipe.view)
    return Sets(calibration, parity, findings, healthy, quality)


def _hold_back(pool: LabelledSet, size: int, side: int, view: Subject) -> Photographs:
    return Photographs.read(pool.take(_other_patients(pool, size)[:_MOST_HELD_BACK]), side, view)


def _part(photographs: Photographs, size: int) -> Photographs:
    return photographs.take(sorted(_other_patients(photographs.labelled, size)))


def _other_patients(labelled: LabelledSet, size: int) -> list[int]:
    """The rows left, in random order, once whole patients are set aside for calibration.

    Calibration gets a third of the images, or fewer if its `size` is met.
    """
    distinct, owners = np.unique(labelled.patients, return_inverse=True)
    turns = np.random.default_rng(0).permutation(len(distinct))[owners]
    last = np.sort(turns)[min(size, len(turns) // 3)]
    return [int(row) for row in np.argsort(turns, kind="stable") if turns[row] >= last]
