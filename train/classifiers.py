"""Fit a classical classifier to frozen features, as the tensors that a pack's graph will hold."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from eyedge.calibration.journal import Table
from eyedge.evaluation.statistics import Array
from eyedge.export.model_recipe import Classifier
from eyedge.export.sources.frozen import Head

_Arrays = dict[str, NDArray[Any]]
_TREES, _DEPTH = 300, 10


def fit_head(kind: Classifier, features: Table, labels: Array, seed: int) -> Head:
    """Its output ranks images, and is a logit once its `slope` and `intercept` are set."""
    mean, spread = features.mean(axis=0), features.std(axis=0)
    # A feature that hardly ever fires must not get a weight without bound.
    scale = np.maximum(spread, max(np.median(spread) / 2, 1e-6))
    fit = {"logistic": _logistic, "svm": _svm, "neighbours": _neighbours, "forest": _forest}[kind]
    arrays = fit((features - mean) / scale, labels, seed)
    arrays |= {"mean": mean, "scale": scale, "slope": np.ones(1), "intercept": np.zeros(1)}
    tensors = {name: torch.from_numpy(np.ascontiguousarray(a)) for name, a in arrays.items()}
    return Head(kind, {n: t.float() if t.is_floating_point() else t for n, t in tensors.items()})


def scores(head: Head, features: Table) -> Array:
    """The head's output for each row."""
    with torch.inference_mode():
        parts = torch.from_numpy(features).split(256)
        return np.concatenate([head(part)[:, 0].numpy() for part in parts]).astype(np.float64)


def _logistic(features: Table, labels: Array, _: int) -> _Arrays:
    model = LogisticRegression(C=20 / features.shape[1], class_weight="balanced", max_iter=1000)
    return {"weights": model.fit(features, labels).coef_.T}


def _svm(features: Table, labels: Array, _: int) -> _Arrays:
    model = SVC(gamma="auto", class_weight="balanced").fit(features, labels)
    return {"vectors": model.support_vectors_, "weights": model.dual_coef_.T}


def _neighbours(features: Table, labels: Array, _: int) -> _Arrays:
    return {"negatives": features[labels == 0], "positives": features[labels == 1]}


def _forest(features: Table, labels: Array, seed: int) -> _Arrays:
    """The trees' nodes, end to end."""
    model = RandomForestClassifier(
        _TREES, max_depth=_DEPTH, class_weight="balanced", random_state=seed
    ).fit(features, labels)
    trees = [tree.tree_ for tree in model.estimators_]
    sizes = [tree.node_count for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])

    def joined(field: str) -> NDArray[Any]:
        return np.concatenate([getattr(tree, field) for tree in trees])

    def children(side: str) -> NDArray[Any]:
        within = joined(f"children_{side}")
        return np.where(within < 0, np.arange(len(within)), within + roots.repeat(sizes))

    return {
        "roots": roots,
        "levels": np.arange(max(tree.max_depth for tree in trees)),
        "columns": joined("feature").clip(0),
        "cuts": joined("threshold"),
        "left": children("left"),
        "right": children("right"),
        "shares": joined("value")[:, 0, 1] / joined("value")[:, 0].sum(axis=1),
    }
