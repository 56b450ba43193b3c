"""Refit a pack's probabilities and thresholds on one site's labelled photographs."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from eyedge.calibration import operating_points as fit
from eyedge.calibration.journal import Journal, Table
from eyedge.calibration.margins import FEWEST_IMAGES
from eyedge.calibration.parity import Gate
from eyedge.calibration.photographs import Photographs
from eyedge.calibration.publishing import file_digests, new_pack, write_manifest
from eyedge.calibration.report import start_report, write_report
from eyedge.calibration.whole_pack import graph_logits, recheck, settle
from eyedge.errors import RecipeError, naming
from eyedge.evaluation.labels import LabelledSet
from eyedge.evaluation.statistics import Array
from eyedge.pack import Manifest, Pack
from eyedge.pack.manifest import Validation
from eyedge.pack.model import Output, deciles_of
from eyedge.pack.rules import Rules


class Fitted(NamedTuple):
    """The new manifest, and the sensitivity and specificity of each finding that was refitted."""

    manifest: Manifest
    rates: dict[str, tuple[float, float]]


def calibrate_for_site(
    pack: Pack, labelled: LabelledSet, targets: fit.Targets, version: str, out: Path, report: Path
) -> Fitted:
    """Write the refitted pack at `out`, without any graph that loses parity at its thresholds."""
    old = pack.manifest
    if not labelled.labels(old.findings):
        raise RecipeError(f"{labelled.source}: has labels for none of {old.findings}")
    needs_disc = any(model.view == "disc" for model in old.detectors)
    with Journal(report) as journal, new_pack(out) as folder:
        photographs = Photographs.read(labelled, old.side, "disc" if needs_disc else "fundus")
        if len(photographs) < FEWEST_IMAGES:
            raise RecipeError(
                f"{labelled.source}: has {len(photographs)} photographs; "
                f"calibration needs {FEWEST_IMAGES}"
            )
        reference = {
            model.name: graph_logits(pack, model, model.graph("cpu", "fp32"), photographs, journal)
            for model in old.models
        }
        screened = _as_screened(old.rules, reference, photographs)
        logits = {
            output: column.astype(np.float64)
            for model in old.detectors
            for output, column in zip(model.outputs, screened[model.name].T, strict=True)
        }
        labels = photographs.labelled.labels(old.findings)
        with naming(labelled.source):
            refitted, validation = _refit(logits, labels, targets)
        models = [
            msgspec.structs.replace(
                model,
                outputs=tuple(refitted.get(o, o) for o in model.outputs),
                deciles=deciles_of(screened[model.name]),
            )
            for model in old.models
        ]
        rules = msgspec.structs.replace(old, models=tuple(models)).rules
        gate, comparisons = Gate(rules, photographs, reference, only=labels), []
        tables: dict[str, Table] = {}
        for index, model in enumerate(models):
            models[index], found, results = recheck(pack, model, gate, journal)
            tables |= found
            comparisons += results
        models, together = settle(models, tables, gate)

        for name in old.files:
            shutil.copyfile(pack.folder / name, folder / name)
        note = (
            f"The probabilities and thresholds of {', '.join(labels)} were refitted, from "
            f"{pack.label}, on {len(photographs)} photographs of one site. They suit its cameras "
            "and its share of diseased eyes, whatever is said of them above."
        )
        manifest = msgspec.structs.replace(
            old,
            version=version,
            notes=f"{old.notes.strip()}\n\n{note}",
            models=tuple(models),
            validation=validation,
            files=file_digests(folder, models, old.golden),
        )
        write_manifest(folder, manifest)
        page = start_report(
            f"{old.name} {version}", gate, "The pack's FP32 graphs", comparisons + together
        )
        page.passed, page.files = True, manifest.files
        page.outcome = f"{note} Any graph that failed at the new thresholds is left out."
        write_report(page, report)

    rates = {}
    for before, output in refitted.items():
        if (column := labels.get(output.name)) is not None:
            positive = output.probability(logits[before]) >= output.threshold
            rates[output.name] = positive[column == 1].mean(), 1 - positive[column == 0].mean()
    return Fitted(manifest, rates)


def _as_screened(
    rules: Rules, reference: Mapping[str, Table], photographs: Photographs
) -> Mapping[str, Table]:
    """The logits once refined, as they are wherever the disc can be found."""
    if not rules.refiners:
        return reference
    discs = photographs.seen_as("disc")
    found = np.array([[discs.framed(row) is not None] for row in range(len(discs))])
    return {
        k: np.where(found, table, reference[k]) for k, table in rules.refined(reference).items()
    }


def _refit(
    logits: Mapping[Output, Array], labels: Mapping[str, Array], targets: fit.Targets
) -> tuple[dict[Output, Output], Validation]:
    """Map each finding to its replacement. One with no labels stays as it is, and still refers."""
    scaled = {output: output for output in logits}
    for output, column in logits.items():
        if output.name in labels:
            slope, intercept = fit.fit_probability(output.name, column, labels[output.name])
            scaled[output] = msgspec.structs.replace(output, slope=slope, intercept=intercept)
    scores = {old.name: new.probability(logits[old]) for old, new in scaled.items()}
    stated = {output.name: output.threshold for output in logits if output.name not in labels}
    thresholds = fit.finding_thresholds(scores, labels, targets, stated)

    refitted = {}
    for old, new in scaled.items():
        # The same logit as before refers in a poor image.
        assert old.confident is not None
        cut = msgspec.structs.replace(old, threshold=min(old.confident, 1 - 1e-15)).cut
        confident = max(float(new.probability(cut)), threshold := thresholds[old.name])
        changed = msgspec.structs.replace(new, threshold=threshold, confident=confident)
        refitted[old] = changed if old.name in labels else old
    return refitted, fit.combined_rule(scores, labels, thresholds)
