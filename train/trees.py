"""Search the grids of a random forest and of XGBoost, and turn the winner into a pack's tensors."""

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score
from xgboost import XGBClassifier

from eyedge.calibration.journal import Table
from eyedge.calibration.photographs import progress
from eyedge.export.sources.state import State
from eyedge.train.classifiers import Nodes, joined, nodes_of
from eyedge.train.disc_recipe import Kind, Phenotype
from eyedge.train.squares import fingerprint, write_whole

Rows = NDArray[np.intp]
_SLACK = 1e-3  # of a feature's deviation
_KEYWORDS = {
    "trees": "n_estimators",
    "depth": "max_depth",
    "leaf": "min_samples_leaf",
    "rate": "learning_rate",
    "rows": "subsample",
    "columns": "colsample_bytree",
    "gamma": "gamma",
}


class Trial(msgspec.Struct):
    """One point of a grid, and its mean balanced accuracy over the folds."""

    kind: Kind
    settings: dict[str, float]
    score: float = 0


class Examples(NamedTuple):
    """Features and classes. Each fold names the rows to learn from, and those to be scored on."""

    features: Table
    classes: Rows
    folds: Sequence[tuple[Rows, Rows]]


def search(wanted: Phenotype, examples: Examples, seed: int, cache: Path) -> list[Trial]:
    """Every trial, the best first. Each score is kept in `cache`, so that a search resumes."""
    trials, (features, classes, folds) = list(_grid(wanted)), examples
    key = fingerprint(features, classes, folds, seed)
    for trial in progress(trials, "Searching the grids"):
        if not (file := cache / f"{fingerprint(key, trial)}.score").exists():
            scores = [
                balanced_accuracy_score(
                    classes[held],
                    fit(trial, features[taught], classes[taught], seed).predict(features[held]),
                )
                for taught, held in folds
            ]
            write_whole(file, str(np.mean(scores)).encode())
        trial.score = float(file.read_text())
    return sorted(trials, key=lambda trial: -trial.score)


def fit(trial: Trial, features: Table, classes: Rows, seed: int) -> Any:
    """scikit-learn's or XGBoost's own classifier."""
    keywords = {_KEYWORDS[name]: value for name, value in trial.settings.items()}
    keywords |= {"random_state": seed, "n_jobs": torch.get_num_threads()}
    if trial.kind == "forest":
        return RandomForestClassifier(**keywords).fit(features, classes)
    # Both classes of two get trees of their own, as each of more does.
    each = {"objective": "multi:softmax", "num_class": int(classes.max()) + 1}
    return XGBClassifier(**keywords, **each, max_bin=64, base_score=0.5).fit(features, classes)


def tensors_of(model: Any, features: Table) -> State:
    """What `Votes` needs to give the probabilities of a classifier fitted to those features."""
    if isinstance(model, RandomForestClassifier):
        arrays = joined(list(map(nodes_of, model.estimators_)))
        arrays["values"] = arrays["values"] / len(model.estimators_)
    else:
        stored = json.loads(model.get_booster().save_raw("json"))["learner"]["gradient_booster"]
        slack = _SLACK * features.std(axis=0)
        pairs = zip(stored["model"]["trees"], stored["model"]["tree_info"], strict=True)
        arrays = joined([_boosted(tree, owner, model.n_classes_, slack) for tree, owner in pairs])
        arrays["start"] = np.zeros(model.n_classes_)
    tensors = {name: torch.from_numpy(np.ascontiguousarray(a)) for name, a in arrays.items()}
    return {name: t.float() if t.is_floating_point() else t for name, t in tensors.items()}


def _grid(wanted: Phenotype) -> Iterator[Trial]:
    for kind in wanted.classifiers:
        axes = msgspec.structs.asdict(getattr(wanted, kind))
        for values in itertools.product(*axes.values()):
            yield Trial(kind, dict(zip(axes, values, strict=True)))


def _boosted(tree: dict[str, Any], owner: int, classes: int, slack: Table) -> Nodes:
    """A leaf keeps its value where a cut would be.

    XGBoost cuts exactly at values that it has seen, and sends those right. Its cuts are lowered by
    a little `slack`, or another runtime's rounding would send half of them left.
    """
    cuts, left = np.array(tree["split_conditions"], np.float32), np.array(tree["left_children"])
    values = np.outer(np.where(left < 0, cuts, 0), np.eye(classes)[owner])
    below = cuts - slack[tree["split_indices"]]
    return Nodes(
        np.array(tree["split_indices"]), below, left, np.array(tree["right_children"]), values
    )
