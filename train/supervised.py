"""Fit one network to labels, and to its teachers."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timm.optim import param_groups_layer_decay  # type: ignore[attr-defined]
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from eyedge.calibration.journal import Table
from eyedge.evaluation.artefacts import Rng
from eyedge.evaluation.statistics import auc, observed
from eyedge.export.sources.state import State
from eyedge.imaging import Pixels
from eyedge.train import augment, networks
from eyedge.train.lean import Lean
from eyedge.train.loop import Batches, optimise
from eyedge.train.recipe import Network
from eyedge.train.squares import Squares
from eyedge.train.teachers import Teachers

_TEMPERATURE = 2
_PAINTED = 0.08  # copies for each photograph, in each epoch
_IN_CACHE = 2 * 512**2  # pixels a CPU pass, beyond which the features spill out of its cache


def fit(
    recipe: Network,
    train: Squares,
    seed: int,
    teachers: Teachers | None = None,
    validation: Squares | None = None,
    unfinished: Path | None = None,
) -> State:
    """Return the trained state dict. `validation` is only reported on, after each epoch."""
    torch.manual_seed(seed)
    network = networks.build(recipe, len(recipe.findings))
    if not recipe.epochs:
        return dict(network.state_dict())
    side, labels = recipe.preprocess.side, _labels(recipe, train)
    # The root of the odds against: enough to be heard, without a rare finding's noise drowning all.
    odds = (labels == 0).sum(dim=0).clamp_min(1) / (labels == 1).sum(dim=0).clamp_min(1)
    weights = odds.sqrt().to(networks.DEVICE)
    # Rows past the last photograph stand for painted copies, of which nothing else is known.
    painted = torch.tensor([1 if name in recipe.painted else torch.nan for name in recipe.findings])
    copies = round(_PAINTED * len(train)) if recipe.painted else 0
    labels = torch.cat([labels, painted.expand(copies, -1)])
    lean = made_lean(network, recipe, train)
    at_once = max(1, _IN_CACHE // side**2) if lean and networks.DEVICE.type == "cpu" else len(train)

    def step(epoch: int, rows: Tensor, pixels: Tensor) -> float:
        network.train()
        if lean:
            lean.rounding = epoch >= recipe.epochs - recipe.int8_epochs
        total = 0.0
        for some, views in zip(rows.split(at_once), pixels.split(at_once), strict=True):
            views = views.to(networks.DEVICE, non_blocking=True)
            seen = networks.inputs(views[:, 1:].transpose(0, 1).flatten(0, 1), recipe.preprocess)
            with networks.fast_arithmetic():
                features = network.forward_features(seen)
                logits, *again = network.forward_head(features).float().split(len(some))
            loss = _masked(logits, labels[some], weights)
            if teachers:
                taught, unlike = teachers(some % len(train), views[:, 0], features[: len(some)])
                taught[some >= len(train)] = torch.nan
                imitation = _masked(logits / _TEMPERATURE, (taught / _TEMPERATURE).sigmoid())
                loss = loss.lerp(imitation * _TEMPERATURE**2, recipe.teacher_share) + unlike
            for other in again:
                loss = loss + recipe.steadiness * (logits - other).square().mean(dim=1).sum()
            (loss := loss / len(rows)).backward()
            total += loss.item()
        return total

    def report() -> str:
        if validation is None:
            return ""
        with networks.fast_arithmetic():
            logits = networks.run(network.eval(), validation, recipe.preprocess)
        return _summary(recipe, logits, _labels(recipe, validation))

    draw = functools.partial(_draw, train, recipe)
    batches = Batches(draw, len(labels), recipe.batch, recipe.epochs, seed)
    return optimise(
        recipe.name, network, groups(network, recipe), batches, step, unfinished, report
    )


def made_lean(network: Any, recipe: Network, squares: Squares) -> Lean | None:
    """Fold the network's norms, if its recipe asks for that."""
    example = networks.inputs(torch.from_numpy(squares[0][None]), recipe.preprocess)
    return Lean(network, example) if recipe.lean else None


def groups(network: Any, recipe: Network) -> list[dict[str, Any]]:
    """Each layer's rate is `layer_decay` times the next one's. Norms and biases do not decay."""
    prefixes = networks.head_of(network)
    head = {weight for name, weight in network.named_parameters() if name.startswith(prefixes)}
    exempt = network.no_weight_decay() if hasattr(network, "no_weight_decay") else ()
    return [
        {"params": chosen, "lr": rate, "weight_decay": group["weight_decay"]}
        for group in param_groups_layer_decay(
            network, recipe.weight_decay, exempt, layer_decay=recipe.layer_decay
        )
        for in_head, rate in (
            (True, recipe.head_rate or recipe.rate),
            (False, recipe.rate * group["lr_scale"]),
        )
        if (chosen := [weight for weight in group["params"] if (weight in head) == in_head])
    ]


def _draw(squares: Squares, recipe: Network, row: int, rng: Rng) -> Pixels:
    """The photograph as the teachers see it, as the student does, and perhaps that saved again."""
    how = recipe.augment
    square = squares[row if row < len(squares) else int(rng.integers(len(squares)))]
    clean = square if how == "none" else augment.REFRAME[squares.view](square, rng)
    if row >= len(squares):
        clean = augment.add_lesions(clean, rng)
    spoilt = augment.add_artefacts(clean, rng, squares.view) if how == "handheld" else clean
    return np.array([clean, spoilt, *([augment.resaved(spoilt, rng)] if recipe.steadiness else [])])


def _labels(recipe: Network, squares: Squares) -> Tensor:
    columns = [squares.labelled.column(finding) for finding in recipe.findings]
    return torch.from_numpy(np.array(columns, np.float32).T)


def _masked(logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """The sum over images of the mean loss over findings. An unknown target adds nothing."""
    targets = targets.to(logits.device)
    losses = cross_entropy(logits, targets.nan_to_num(), pos_weight=weights, reduction="none")
    return (losses * ~targets.isnan()).mean(dim=1).sum()


def _summary(recipe: Network, logits: Table, labels: Tensor) -> str:
    columns = zip(recipe.findings, logits.T, labels.numpy().T, strict=True)
    areas = (f"{name} {observed(auc(s, known), len(s)):.3f}" for name, s, known in columns)
    return f"; validation AUC: {', '.join(areas)}"
