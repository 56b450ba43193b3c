"""From a recipe to a pack folder and its parity report."""

import gc
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from PIL import Image

from eyedge.calibration import selection
from eyedge.calibration.comparison import Comparison
from eyedge.calibration.journal import Journal, Table
from eyedge.calibration.parity import Gate
from eyedge.calibration.publishing import file_digests, new_pack, write_manifest
from eyedge.calibration.report import CalibrationSummary, Report, start_report, write_report
from eyedge.calibration.store import Store
from eyedge.calibration.whole_pack import graph_logits, settle
from eyedge.errors import ParityError, RecipeError, naming
from eyedge.export import sources
from eyedge.export.lending import Goldens, Loan, goldens_for, loan_for
from eyedge.export.model import Exported, borrow_gate, copy_model, export_model
from eyedge.export.recipe import Recipe
from eyedge.export.reference import Reference, load, run_reference
from eyedge.export.sets import Sets, gather
from eyedge.export.thresholds import finding_outputs, gate_outputs, plain_outputs, refinement
from eyedge.imaging import Pixels, Subject
from eyedge.imaging.preprocess import side_needed
from eyedge.pack import Manifest, Model
from eyedge.pack.manifest import Golden, Validation
from eyedge.pack.rules import Rules

_log = logging.getLogger(__name__)


def export_pack(recipe: Recipe, out: Path, report_folder: Path) -> None:
    """Make the pack at `out`. The report is written even when parity fails and there is no pack."""
    with new_pack(out) as folder, Journal(report_folder) as journal:
        loan = loan_for(recipe := _completed(recipe))
        goldens, kept = goldens_for(recipe, loan), loan.kept if loan else []
        crops = {view: list(pictures.values()) for view, pictures in goldens.items()}
        sets, references = _run_sources(recipe, loan, crops, journal, folder.parent)
        gate, validation = _gate(recipe, loan, sets, references, journal)

        exported = []
        if loan and loan.regated:
            exported.append(borrow_gate(loan.pack, gate, crops["fundus"], journal, folder))
        for reference in references:
            _log.info("Converting %s", reference.recipe.name)
            calibration = sets.calibration.photographs if sets.calibration else sets.parity.take([])
            refines = refinement(reference, loan.pack, sets, journal) if loan else None
            own = crops[reference.recipe.view]
            exported.append(
                export_model(reference, gate, calibration, own, refines, journal, folder)
            )
            if exported[-1].model is None:
                failure = f"in FP32, {exported[-1].comparisons[0].reason()}"
                report = _report(recipe, gate, sets, exported, [])
                report.outcome = (
                    f"There is no pack, because {reference.recipe.name} failed {failure}."
                )
                write_report(report, report_folder)
                raise ParityError(f"{reference.recipe.checkpoint}: {failure}")

        logits = {file: table for item in exported for file, table in item.logits.items()}
        models, together = settle([item.model for item in exported if item.model], logits, gate)
        answers = {item.model.name: item.golden for item in exported if item.model}
        if loan:
            answers |= {m.name: copy_model(loan.pack, m, crops[m.view], folder) for m in kept}
            models[int(loan.regated) : 0] = kept
        manifest = _manifest(recipe, loan, models, answers, goldens, validation, folder)
        write_manifest(folder, manifest)

        report = _report(recipe, gate, sets, exported, together)
        left_out = [file for model in models if model not in kept for file in model.left_out]
        report.passed, report.files = True, manifest.files
        report.outcome = "Every graph in the pack passed." + (
            f" These failed and are left out: {', '.join(left_out)}." if left_out else ""
        )
        _log.info("%s", report.outcome)
        write_report(report, report_folder)
        if sets.calibration:
            sets.calibration.record(report_folder / selection.RECORD)


def _completed(recipe: Recipe) -> Recipe:
    models = []
    for model in recipe.models:
        with naming(model.checkpoint):
            models.append(sources.complete(model))
    try:
        return msgspec.structs.replace(recipe, models=tuple(models))
    except ValueError as error:
        raise RecipeError(str(error)) from error


def _run_sources(
    recipe: Recipe,
    loan: Loan | None,
    golden: Mapping[Subject, Sequence[Pixels]],
    journal: Journal,
    scratch: Path,
) -> tuple[Sets, list[Reference]]:
    """Check every input first, and only then start on what takes minutes."""
    sides = [recipe.min_fundus_px, *(side_needed(m.input, m.view) for m in recipe.models)]
    sides += [model.side for model in loan.models] if loan else []
    stores = []
    for model in recipe.models:
        (work := scratch / f"{model.name}.work").mkdir()
        stores.append(Store(work / "weights"))
        load(model, stores[-1], golden[model.view])
    sets = gather(recipe, max(sides))
    references = []
    for model, store in zip(recipe.models, stores, strict=True):
        _log.info("Running %s as it was trained, on %d photographs", model.name, len(sets.parity))
        references.append(run_reference(model, store, sets, golden[model.view], journal))
        gc.collect()  # a traced network is held in reference cycles
    return sets, references


def _gate(
    recipe: Recipe,
    loan: Loan | None,
    sets: Sets,
    references: Sequence[Reference],
    journal: Journal,
) -> tuple[Gate, Validation | None]:
    """Fix the thresholds, at which every comparison will be made."""
    detectors = [reference for reference in references if reference.recipe.role == "detector"]
    outputs, validation = finding_outputs(detectors, recipe, sets)
    logits = {reference.recipe.name: reference.parity for reference in references}
    outputs |= {
        m.name: plain_outputs(m) for m in recipe.models if m.role in ("refiner", "phenotype")
    }
    name = None
    if loan and loan.regated:
        model = loan.pack.manifest.gate
        name, outputs[model.name], graph = model.name, model.outputs, model.graph("cpu", "fp32")
        logits[name] = graph_logits(loan.pack, model, graph, sets.parity, journal)
    elif not loan:
        own = next(reference for reference in references if reference.recipe.role == "quality")
        name, outputs[own.recipe.name] = own.recipe.name, gate_outputs(own, recipe, sets)
    expected = {finding: auc for model in recipe.models for finding, auc in model.auc.items()}
    if unchecked := expected.keys() - sets.parity.labelled.labels(expected).keys():
        raise RecipeError(
            f"`auc` names {sorted(unchecked)}, for which the parity set has no labels"
        )
    phenotypes = {model.name for model in recipe.models if model.role == "phenotype"}
    rules = Rules(outputs, name, recipe.min_fundus_px, phenotypes=phenotypes)
    return Gate(rules, sets.parity, logits, recipe.all_margins(), None, expected), validation


def _manifest(
    recipe: Recipe,
    loan: Loan | None,
    models: Sequence[Model],
    answers: Mapping[str, Table],
    goldens: Goldens,
    validation: Validation | None,
    folder: Path,
) -> Manifest:
    cases, masks = [], loan.copy_segmenter(folder) if loan else {}
    for view, pictures in goldens.items():
        for row, (file, crop) in enumerate(pictures.items()):
            Image.fromarray(crop).save(folder / file)
            logits = {
                m.name: tuple(answers[m.name][row].tolist()) for m in models if m.view == view
            }
            cases.append(Golden(file, view, logits, masks.get(file)))
    segmenter = loan.pack.manifest.segmenter if loan else None
    if loan and all(model.role == "phenotype" for model in recipe.models):
        validation = loan.pack.manifest.validation
    try:
        return Manifest(
            format=3,
            name=recipe.name,
            version=recipe.version,
            notes=recipe.notes,
            min_fundus_px=recipe.min_fundus_px,
            not_screened=recipe.not_screened,
            models=tuple(models),
            segmenter=segmenter,
            validation=validation,
            golden=tuple(cases),
            files=file_digests(folder, [*models, *filter(None, [segmenter])], cases),
        )
    except ValueError as error:
        raise RecipeError(str(error)) from error


def _report(
    recipe: Recipe, gate: Gate, sets: Sets, exported: Sequence[Exported], together: list[Comparison]
) -> Report:
    comparisons = [comparison for item in exported for comparison in item.comparisons] + together
    reference = "Each source network in FP32: " + ", ".join(
        m.checkpoint.name for m in recipe.models
    )
    report = start_report(f"{recipe.name} {recipe.version}", gate, reference, comparisons)
    if sets.calibration:
        drawn = sets.calibration.photographs.labelled
        report.calibration = CalibrationSummary(
            source=str(drawn.source),
            images=len(drawn.rows),
            sha256=sets.calibration.digest,
            patients_named=all(drawn.text("patient") + sets.parity.labelled.text("patient")),
            balance=sets.calibration.balance(),
        )
    report.sensitivity = {
        i.model.name: i.sensitivity for i in exported if i.model and i.sensitivity
    }
    return report
