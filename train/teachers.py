"""What a student imitates: the mean of its teachers' logits, and perhaps their features."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor
from torch.nn.functional import mse_loss

from eyedge.errors import RecipeError
from eyedge.evaluation.labels import LabelledSet
from eyedge.evaluation.scores import Scores
from eyedge.train.networks import fast_arithmetic, inputs
from eyedge.train.recipe import Network

_SUREST = 1e-5  # a stored probability of 0 or 1 has no logit


class Teachers:
    """A network sees the student's image before the artefacts, which would mislead it too."""

    def __init__(
        self, student: Network, stored: Sequence[Tensor], trained: Mapping[str, tuple[Network, Any]]
    ) -> None:
        self._findings, self._stored = student.findings, stored
        self._live = [(t.features, *trained[t.network]) for t in student.teachers if t.network]

    def __call__(self, rows: Tensor, pixels: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """Their logits, and the loss for how far the student's `features` are from theirs.

        The logits are shaped (images, findings), and are NaN where no teacher knows the finding.
        """
        opinions, loss = [table[rows] for table in self._stored], features.new_zeros(()).float()
        for weight, recipe, network in self._live:
            with torch.no_grad(), fast_arithmetic():
                theirs = network.forward_features(inputs(pixels, recipe.preprocess))
                logits = network.forward_head(theirs).float().cpu()
            known = dict(zip(recipe.findings, logits.T, strict=True))
            unknown = torch.full((len(rows),), torch.nan)
            opinions.append(torch.stack([known.get(f, unknown) for f in self._findings], dim=1))
            if weight:
                gap = mse_loss(features.float(), theirs.float()) / theirs.float().square().mean()
                loss = loss + weight * gap * len(rows)
        return torch.stack(opinions).nanmean(dim=0), loss


def stored_logits(student: Network, labelled: LabelledSet) -> list[Tensor]:
    """A table for each file of scores among the student's teachers."""
    tables = []
    for teacher in student.teachers:
        if teacher.scores:
            scores = Scores.read(teacher.scores, student.findings, teacher.where).of(labelled)
            unknown = np.full(len(labelled.rows), np.nan)
            table = np.array([scores.probabilities.get(f, unknown) for f in student.findings]).T
            if np.isnan(table).all():
                raise RecipeError(f"{teacher.scores}: has no scores for {list(student.findings)}")
            tables.append(torch.from_numpy(logit(table.clip(_SUREST, 1 - _SUREST))).float())
    return tables
