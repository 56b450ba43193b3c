"""Self-supervised training by Deep InfoMax, across views and scales.

Two augmented views are made of each photograph. The whole of one view must pick out, from a batch,
the deep and the shallower patches of the other.
"""

import functools
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from eyedge.errors import RecipeError
from eyedge.evaluation.artefacts import Rng
from eyedge.evaluation.labels import LabelledSet
from eyedge.export.sources.frozen import Features
from eyedge.imaging import Pixels
from eyedge.train import augment, networks
from eyedge.train.loop import Batches, optimise
from eyedge.train.recipe import InfoMaxRecipe
from eyedge.train.run_folder import run_folder
from eyedge.train.squares import Squares, fingerprint

_WIDTH = 256  # of the space in which views are compared
_TEMPERATURE = 0.15
_LAYERS = (-2, -1)  # the deepest, and the one before it


class _Encoder(nn.Module):
    def __init__(self, backbone: nn.Module, example: Tensor) -> None:
        super().__init__()
        self.features = Features(backbone, _LAYERS)
        with torch.no_grad():
            widths = [each.shape[2] for each in self._patches(example)]
        self.projections = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 2 * _WIDTH), nn.ReLU(), nn.Linear(2 * _WIDTH, _WIDTH))
            for width in [widths[-1], *widths]
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        """Unit vectors shaped (images, patches, width): the whole image's, then each layer's."""
        layers = self._patches(images)
        parts = zip(self.projections, [layers[-1].mean(dim=1, keepdim=True), *layers], strict=True)
        return [nn.functional.normalize(project(part).float(), dim=2) for project, part in parts]

    def _patches(self, images: Tensor) -> list[Tensor]:
        return [layer.transpose(1, 2) for layer in self.features.cells(images)]


def pretrain(recipe: InfoMaxRecipe, out: Path) -> Path:
    """Write a backbone into `out` that any other recipe can `start` from, and return its path."""
    wanted = recipe.infomax
    with run_folder(out) as work:
        torch.manual_seed(recipe.seed)
        backbone = networks.build(wanted, 0)
        labelled = LabelledSet.whole(wanted.images).split(wanted.split)
        squares = Squares.read(labelled, wanted.preprocess, work / "squares")
        if len(squares) < wanted.batch:
            raise RecipeError(f"{wanted.images}: has fewer photographs than a `batch`")
        example = networks.inputs(torch.from_numpy(squares[0][None]), wanted.preprocess)
        encoder = _Encoder(backbone, example).to(networks.DEVICE).train()

        def step(_: int, rows: Tensor, pairs: Tensor) -> float:
            with networks.fast_arithmetic():
                whole, *layers = encoder(networks.inputs(pairs.flatten(0, 1), wanted.preprocess))
            loss = torch.stack(
                [_contrast(whole[v::2, 0], layer[1 - v :: 2]) for layer in layers for v in (0, 1)]
            ).mean()
            loss.backward()
            return loss.item()

        draw = functools.partial(_two_views, squares)
        batches = Batches(draw, len(squares), wanted.batch, wanted.epochs, recipe.seed)
        groups = [
            {"params": backbone.parameters(), "lr": wanted.rate},
            {"params": encoder.projections.parameters(), "lr": max(wanted.rate, 1e-3)},
        ]
        unfinished = work / f"{fingerprint(recipe, squares.digest)}.pt"
        state = optimise("InfoMax", encoder, groups, batches, step, unfinished)
        kept = {name: state[f"features.backbone.{name}"] for name in backbone.state_dict()}
        networks.save(kept, path := out / "backbone.safetensors")
    return path


def _contrast(wholes: Tensor, patches: Tensor) -> Tensor:
    """InfoNCE: each patch should prefer its own photograph's whole to the others'."""
    logits = torch.einsum("ipw,jw->ijp", patches, wholes) / _TEMPERATURE
    own = torch.arange(len(wholes), device=wholes.device)[:, None].expand(-1, patches.shape[1])
    return nn.functional.cross_entropy(logits, own)


def _two_views(squares: Squares, row: int, rng: Rng) -> Pixels:
    return np.array(
        [augment.add_artefacts(augment.reframe(squares[row], rng), rng) for _ in range(2)]
    )
