"""Add a finding to a pack from a few dozen examples: frozen features and a classical classifier."""

import logging
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold

from eyedge.calibration.journal import Table
from eyedge.calibration.margins import FEWEST_IMAGES
from eyedge.calibration.operating_points import as_threshold, fit_probability
from eyedge.errors import RecipeError
from eyedge.evaluation.accuracy import Accuracy, Protocol, accuracy
from eyedge.evaluation.bootstrap import Bootstrap
from eyedge.evaluation.cases import Cases
from eyedge.evaluation.statistics import Array
from eyedge.export.build import export_pack
from eyedge.export.recipe import Recipe
from eyedge.export.recipe_file import read_recipe
from eyedge.pack import Pack
from eyedge.pack.model import sigmoid
from eyedge.train import classifiers, features, handover, networks, splits
from eyedge.train.recipe import LowShot, LowShotRecipe
from eyedge.train.run_folder import run_folder
from eyedge.train.squares import Squares

_FOLDS = 5
_FEWEST_PATIENTS = 10  # of each class

_log = logging.getLogger(__name__)


def add_finding(recipe: LowShotRecipe, out: Path) -> Path:
    """Write the classifier into `out`, export it with the pack that it extends, and return that."""
    wanted = recipe.low_shot
    base = Pack(wanted.extends, "oct" if recipe.data.seen == "circle" else "fundus")
    if wanted.finding in (*base.manifest.findings, *(m.name for m in base.manifest.models)):
        raise RecipeError(f"{base.label} already has {wanted.finding!r}: choose another name")
    _export_tables(recipe, base, "", 0.5, 0, 1)
    with run_folder(out) as work:
        squares, owners = _examples(recipe, work)
        labels = squares.labelled.column(wanted.finding)
        table = features.features(wanted, squares, work / "features", exact=True)
        unseen, folds = _cross_validate(wanted, table, labels, owners, recipe.seed)
        found = _accuracy(wanted, unseen, labels, folds, owners)
        note = (
            f"`{wanted.finding}` was learnt from {found.positives} images with it and "
            f"{found.negatives} without. In {_FOLDS}-fold cross-validation by patient, with 95% "
            f"intervals, its AUC is {found.auc}, sensitivity {found.sensitivity} and specificity "
            f"{found.specificity}. Those hold only for the cameras and people of those images, "
            "and its false alarms add to those of the other findings."
        )
        if not handover.clears_chance(found, recipe.least_auc):
            raise RecipeError(
                f"{note} An AUC above {recipe.least_auc} is not shown, so there is no pack. "
                "Add examples, and run this again."
            )
        _log.info("%s", note)

        slope, intercept = fit_probability(wanted.finding, unseen, labels)
        threshold = sigmoid(slope * _cut(unseen[labels == 0], wanted.specificity) + intercept)
        head = classifiers.fit_head(wanted.classifier, table, labels, recipe.seed).state_dict()
        head |= {"slope": torch.tensor([slope]), "intercept": torch.tensor([intercept])}
        state = features.extractor(wanted).state_dict() | {f"head.{k}": v for k, v in head.items()}
        networks.save(state, out / f"{wanted.finding}.safetensors")
        handover.write_labels(squares.labelled, out / "labels.csv")
        caught = found.sensitivity_test.hits / found.positives
        tables = _export_tables(recipe, base, note, float(threshold), len(squares), caught)
        written = read_recipe(handover.write_recipe(tables, out), Recipe, None)
        export_pack(written, out / "pack", out / "pack-report")
    return out / "pack"


def _examples(recipe: LowShotRecipe, work: Path) -> tuple[Squares, NDArray[np.intp]]:
    """Every labelled image outside the test split, and its patient."""
    data, finding = recipe.data, recipe.low_shot.finding
    whole = data.read().known(finding)
    squares = Squares.read(whole, recipe.low_shot.preprocess, work / "squares", data.seen)
    if "split" in whole.rows[0]:
        used = np.isin(squares.labelled.text("split"), [data.train, data.validation])
        squares = splits.divided(squares, [finding], 0).take(np.flatnonzero(used).tolist())
    labels, owners = squares.labelled.column(finding), splits.owners(squares)
    diseased, healthy = (len(set(owners[labels == label])) for label in (1, 0))
    if min(diseased, healthy) < _FEWEST_PATIENTS or len(squares) < FEWEST_IMAGES:
        raise RecipeError(
            f"{whole.source}: has {len(squares)} images, of {diseased} patients with {finding} and "
            f"{healthy} without. It needs {FEWEST_IMAGES}, of {_FEWEST_PATIENTS} patients of each "
            "kind; most may be without."
        )
    rows = [{k: v for k, v in row.items() if k != "split"} for row in squares.labelled.rows]
    return squares.relabelled(rows), owners


def _cross_validate(
    wanted: LowShot, table: Table, labels: Array, owners: NDArray[np.intp], seed: int
) -> tuple[Array, NDArray[np.intp]]:
    """Each image's score from a classifier that never saw its patient, and its fold."""
    unseen, folds = np.zeros(len(labels)), np.zeros(len(labels), np.intp)
    divider = StratifiedGroupKFold(_FOLDS, shuffle=True, random_state=seed)
    for fold, (taught, held) in enumerate(divider.split(table, labels, owners)):
        head = classifiers.fit_head(wanted.classifier, table[taught], labels[taught], seed)
        unseen[held], folds[held] = classifiers.scores(head, table[held]), fold
    return unseen, folds


def _accuracy(
    wanted: LowShot, unseen: Array, labels: Array, folds: NDArray[np.intp], owners: NDArray[np.intp]
) -> Accuracy:
    """Each fold meets a threshold chosen on the others, as a new patient would."""
    cuts = [_cut(unseen[(folds != n) & (labels == 0)], wanted.specificity) for n in range(_FOLDS)]
    margins, name = unseen - np.array(cuts)[folds], wanted.finding
    with Bootstrap(list(map(str, owners))) as bootstrap:
        gradable, unknown = np.ones(len(labels), bool), np.full(len(labels), np.nan)
        cases = Cases(bootstrap.owners, gradable, {name: labels}, {name: unknown}, {name: margins})
        return accuracy(cases, name, Protocol(), bootstrap)


def _cut(negatives: Array, specificity: float) -> float:
    return float(np.quantile(negatives, specificity, method="weibull"))  # unbiased for new images


def _export_tables(
    recipe: LowShotRecipe, base: Pack, note: str, threshold: float, images: int, caught: float
) -> handover.Tables:
    wanted, manifest, name = recipe.low_shot, base.manifest, recipe.low_shot.finding
    origin = f"frozen, under a {wanted.classifier} classifier fitted to {images} photographs."
    model = handover.model_table(name, wanted, origin, recipe.data.seen) | {
        "source": "frozen",
        "layers": list(wanted.layers),
        "classifier": wanted.classifier,
        "classes": [name],
        "thresholds": {name: as_threshold(threshold)},
        "precisions": ["fp32"],
    }
    others = [text for text in manifest.not_screened if text.lower() != name.replace("_", " ")]
    others = others if manifest.detectors else []
    if caught < Protocol().sensitivity:
        others.append(f"{name} (except about {caught:.0%} of cases)")
    tables = handover.extending(base, wanted.extends, name, note) | {
        "not_screened": others or ["any disease that is not one of its findings"],
        "parity": {"images": "labels.csv"},
        "models": [model],
    }
    return handover.with_changes(tables, recipe.pack)
