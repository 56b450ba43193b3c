"""Train a recipe's networks in turn, validate them, and hand them over to export."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from eyedge.calibration.margins import FEWEST_IMAGES, FEWEST_PER_CLASS
from eyedge.calibration.operating_points import has_both_classes, require_both_classes
from eyedge.errors import RecipeError, naming
from eyedge.evaluation.accuracy import Accuracy, Protocol, accuracy
from eyedge.evaluation.bootstrap import Bootstrap
from eyedge.evaluation.cases import Cases
from eyedge.evaluation.labels import LabelledSet
from eyedge.evaluation.scores import Scores
from eyedge.evaluation.statistics import Array
from eyedge.pack import Pack
from eyedge.pack.model import sigmoid
from eyedge.tables import write_table
from eyedge.train import handover, networks, supervised
from eyedge.train.recipe import FineTuning, Network
from eyedge.train.run_folder import run_folder
from eyedge.train.splits import divided
from eyedge.train.squares import Squares, fingerprint
from eyedge.train.teachers import Teachers, stored_logits

_log = logging.getLogger(__name__)


def fine_tune(recipe: FineTuning, out: Path) -> Path:
    """Write each checkpoint into `out`, and return the export recipe's path."""
    whole, data = recipe.data.read(), recipe.data
    findings = list({name: None for network in recipe.networks for name in network.findings})
    for name in findings:
        whole.column(name)
    with run_folder(out) as work:
        # Whatever can be wrong with the recipe shows here, and not after hours of training.
        for network in recipe.networks:
            networks.build(network, len(network.findings), keep_head=not network.epochs)
        _export_tables(recipe, findings, [], 0, 0)
        largest = max((network.preprocess for network in recipe.networks), key=lambda p: p.side)
        squares = Squares.read(whole, largest, work / "squares", data.seen)
        squares = divided(squares, findings, recipe.seed)
        train, validation = squares.split(data.train), squares.split(data.validation)
        _require_examples(recipe, train.labelled, validation.labelled)
        stored = [stored_logits(network, train.labelled) for network in recipe.networks]
        handover.write_labels(squares.labelled, out / "labels.csv")

        trained: dict[str, tuple[Network, Any]] = {}
        probabilities: dict[str, Array] = {}
        key = fingerprint(recipe.seed, train.digest, [train.labelled.column(f) for f in findings])
        for network, logits in zip(recipe.networks, stored, strict=True):
            key = fingerprint(key, network)
            if not (checkpoint := work / f"{key}.safetensors").exists():
                teachers = Teachers(network, logits, trained) if network.teachers else None
                unfinished = checkpoint.with_suffix(".pt")
                state = supervised.fit(
                    network, train, recipe.seed, teachers, validation, unfinished
                )
                networks.save(state, checkpoint)
            shutil.copyfile(checkpoint, out / f"{network.name}.safetensors")
            finished = msgspec.structs.replace(network, pretrained=False, start=checkpoint)
            trained[network.name] = network, networks.build(finished, len(network.findings))
            supervised.made_lean(trained[network.name][1], network, train)
            if network.deploy:
                table = networks.run(trained[network.name][1], validation, network.preprocess)
                probabilities |= dict(zip(network.findings, sigmoid(table).T, strict=True))
        path = _hand_over(recipe, validation.labelled, probabilities, len(train), out)
    if path is None:
        raise RecipeError(
            f"no finding's AUC is shown to be above {recipe.least_auc}, so there is nothing to "
            f"export. The checkpoints are in {out}."
        )
    return path


def _require_examples(recipe: FineTuning, train: LabelledSet, validation: LabelledSet) -> None:
    if recipe.data.train == recipe.data.validation:
        raise RecipeError("`train` and `validation` must be different splits")
    for network in recipe.networks:
        for name in network.findings:
            with naming(f"{train.source}, split {recipe.data.train!r}"):
                require_both_classes(name, train.column(name))
    deployed = [name for network in recipe.networks if network.deploy for name in network.findings]
    if scarce := [name for name in deployed if not has_both_classes(validation.column(name))]:
        fault = f"{', '.join(scarce)}: fewer than {FEWEST_PER_CLASS} validation images of a class"
        if scarce == deployed:
            raise RecipeError(f"{validation.source}: {fault}, so no pack could be made")
        _log.warning("%s, which is too few for a place in the pack", fault)


def _hand_over(
    recipe: FineTuning,
    validation: LabelledSet,
    probabilities: Mapping[str, Array],
    images: int,
    out: Path,
) -> Path | None:
    files = handover.absolute_files(validation)
    rows = [{"file": f} | {k: p[n] for k, p in probabilities.items()} for n, f in enumerate(files)]
    write_table(rows, out / "validation-scores.csv")
    kept, notes = [], [f"AUC on {len(files)} validation images, with 95% intervals:\n"]
    for name, found in _validate(validation, probabilities).items():
        passes = has_both_classes(validation.column(name)) and handover.clears_chance(
            found, recipe.least_auc
        )
        kept += [name] * passes
        outcome = "" if passes else " It is left out of the pack."
        notes.append(f"- `{name}`: {found.auc or 'none'}, {found.positives} positives.{outcome}")
    _log.info("%s", "\n".join(notes))
    if not kept:
        return None
    return handover.write_recipe(_export_tables(recipe, kept, notes, images, len(files)), out)


def _validate(labelled: LabelledSet, probabilities: Mapping[str, Array]) -> dict[str, Accuracy]:
    unknown = np.full(len(labelled.rows), np.nan)
    scores = Scores("", [], probabilities, unknown, unknown, dict.fromkeys(probabilities, 0.5))
    with Bootstrap(labelled.patients) as bootstrap:
        cases = Cases.of_images(labelled, scores, bootstrap.owners)
        labels = [name for name in probabilities if name in cases.labels]
        return {name: accuracy(cases, name, Protocol(), bootstrap) for name in labels}


def _export_tables(
    recipe: FineTuning,
    kept: Sequence[str],
    notes: Sequence[str],
    trained_on: int,
    validated_on: int,
) -> handover.Tables:
    models, left_out, data = [], [], recipe.data
    for network in (network for network in recipe.networks if network.deploy):
        left_out += [name for name in network.findings if name not in kept]
        if findings := [name for name in network.findings if name in kept]:
            origin = f"trained for {network.epochs} epochs on {trained_on} photographs."
            table = handover.model_table(network.name, network, origin, data.seen)
            table |= {"source": "timm", "classes": list(network.findings)}
            table["findings"] = {name: [name] for name in findings}
            if network.threshold:
                table["thresholds"] = dict.fromkeys(findings, network.threshold)
            if network.refines:
                table |= {"role": "refiner", "refines": msgspec.structs.asdict(network.refines)}
            models.append(table)
    # Parity compares numbers, so a validation split too small for it can lend the job.
    parity = data.validation if validated_on >= FEWEST_IMAGES else data.train
    tables: handover.Tables = {
        "name": recipe.networks[-1].name,
        "version": "1",
        "min_fundus_px": 1 if data.seen == "circle" else 256,
        "not_screened": [*left_out, "any disease that is not one of its findings"],
        "notes": "\n".join(notes),
        "parity": {"images": "labels.csv", "split": parity},
        "models": models,
    }
    refines = any(network.refines for network in recipe.networks if network.deploy)
    if refines:
        base, name = Pack(recipe.extends), recipe.networks[-1].name
        tables |= handover.extending(base, recipe.extends, name, "\n".join(notes))
    elif recipe.extends:
        tables["extends"] = {"pack": str(Pack(recipe.extends, "oct").source.absolute())}
    if recipe.pack.get("precisions") != ["fp32"]:
        tables["calibration"] = {"images": "labels.csv", "split": data.train}
    if not refines and not all("thresholds" in model for model in models):
        tables["findings"] = {"labels": "labels.csv", "split": data.validation, "specificity": 0.8}
    return handover.with_changes(tables, recipe.pack)
