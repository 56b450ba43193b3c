"""Fit a classical classifier to frozen features, as the tensors that a pack's graph will hold."""

from collections.abc import Sequence
from typing import Any, NamedTuple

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


class Nodes(NamedTuple):
    """One tree. A node sends a feature `left` if it is at most its cut. A leaf has no children."""

    columns: NDArray[Any]
    cuts: NDArray[Any]
    left: NDArray[Any]
    right: NDArray[Any]
    values: NDArray[Any]


def fit_head(kind: Classifier, features: Table, labels: Array, seed: int) -> Head:
    """Its output ranks images, and is a logit once its `slope` and `intercept` are set."""
    mean, spread = features.mean(axis=0), features.std(axis=0)
    # A feature that hardly ever fires must not get a weight without bound.
    scale = np.maximum(spread, max(float(np.median(spread)) / 2, 1e-6))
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
    # The penalty is set through the weights, since scikit-learn's releases name it differently.
    weights = np.full(len(labels), 20 / features.shape[1])
    model = LogisticRegression(class_weight="balanced", max_iter=1000)
    return {"weights": model.fit(features, labels, weights).coef_.T}


def _svm(features: Table, labels: Array, _: int) -> _Arrays:
    model = SVC(gamma="auto", class_weight="balanced").fit(features, labels)
    return {"vectors": model.support_vectors_, "weights": model.dual_coef_.T}


def _neighbours(features: Table, labels: Array, _: int) -> _Arrays:
    return {"negatives": features[labels == 0], "positives": features[labels == 1]}


def _forest(features: Table, labels: Array, seed: int) -> _Arrays:
    model = RandomForestClassifier(
        _TREES, max_depth=_DEPTH, class_weight="balanced", random_state=seed
    ).fit(features, labels)
    arrays = joined(list(map(nodes_of, model.estimators_)))
    return {"shares": arrays.pop("values")[:, 1], **arrays}


def nodes_of(estimator: Any) -> Nodes:
    """A scikit-learn tree, whose values are each class's share."""
    tree = estimator.tree_
    shares = tree.value[:, 0] / tree.value[:, 0].sum(axis=1, keepdims=True)
    # Its cuts are doubles. Rounded down, they still part single floats in the same place.
    cuts = tree.threshold.astype(np.float32)
    cuts = np.where(cuts > tree.threshold, np.nextafter(cuts, np.float32(-np.inf)), cuts)
    return Nodes(tree.feature.clip(0), cuts, tree.children_left, tree.children_right, shares)


def joined(trees: Sequence[Nodes]) -> _Arrays:
    """The trees' nodes, end to end, as a pack's graph walks them."""
    arrays = dict(zip(Nodes._fields, map(np.concatenate, zip(*trees, strict=True)), strict=True))
    sizes = [len(tree.cuts) for tree in trees]
    arrays["roots"] = reached = np.cumsum([0, *sizes[:-1]])
    for side in ("left", "right"):
        within = arrays[side]
        arrays[side] = np.where(within < 0, np.arange(len(within)), within + reached.repeat(sizes))
    levels = 0
    while len(reached := reached[arrays["left"][reached] != reached]):
        reached, levels = np.append(arrays["left"][reached], arrays["right"][reached]), levels + 1
    return arrays | {"levels": np.arange(levels)}
