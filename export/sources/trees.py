"""A frozen ViT under a random forest or boosted trees, as `eyedge train phenotype` leaves it."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from eyedge.errors import RecipeError
from eyedge.export.model_recipe import Trees
from eyedge.export.sources.frozen import TRACE, leaves
from eyedge.export.sources.libraries import create_timm
from eyedge.export.sources.state import State, load_strictly, part_of, read_state

_BLOCKS = 4
_DOUBT = 0.01  # shared among the classes, so that no logit is infinite


class Tokens(nn.Module):
    """A ViT's features: the output of DINO's `projection`, if its weights are given.

    Otherwise they are the class tokens of the last blocks, and the mean of the last one's patches.
    """

    def __init__(self, backbone: Any, projection: State) -> None:
        super().__init__()
        if not getattr(backbone, "has_class_token", False):
            raise RecipeError(f"a {type(backbone).__name__} is not a ViT with a class token")
        self.backbone, self.projection = backbone, nn.ModuleList()
        while (weight := projection.get(f"{len(self.projection)}.weight")) is not None:
            self.projection.append(nn.Linear(weight.shape[1], len(weight)))
        load_strictly(self.projection, projection)
        if projection and projection["0.weight"].shape[1] != backbone.embed_dim:
            raise RecipeError("the projection was not trained with a backbone of this width")

    def forward(self, images: Tensor) -> Any:
        count = 1 if self.projection else min(_BLOCKS, len(self.backbone.blocks))
        blocks = self.backbone.get_intermediate_layers(
            images, count, return_prefix_tokens=True, norm=True
        )
        features = torch.cat([prefix[:, 0] for _, prefix in blocks], dim=1)
        if not self.projection:
            return torch.cat([features, blocks[-1][0].mean(dim=1)], dim=1)
        *hidden, narrow, last = self.projection
        for layer in hidden:
            features = nn.functional.gelu(layer(features))
        return last(nn.functional.normalize(narrow(features), dim=1))


class Votes(nn.Module):
    """The log of each class's probability. Boosted trees have a `start`, and add up to logits."""

    def __init__(self, tensors: State) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    def forward(self, features: Tensor) -> Any:
        own = dict(self.named_buffers())
        reached = leaves(features, own)
        total = own["values"].index_select(0, reached.flatten()).unflatten(0, reached.shape).sum(1)
        shares = (total + own["start"]).softmax(dim=1) if "start" in own else total
        shares = shares * (1 - _DOUBT) + _DOUBT / shares.shape[1]
        return shares.log() + TRACE * features.sum(dim=1, keepdim=True)

    @torch.inference_mode()
    def shares(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        """Each row's probability of each class."""
        parts = torch.from_numpy(features).split(256)
        return np.asarray(torch.cat([self(part) for part in parts]).exp(), np.float64)


def from_trees(recipe: Trees) -> nn.Module:
    """The checkpoint holds `backbone.*`, `trees.*` and perhaps `projection.*`."""
    state = read_state(recipe.checkpoint)
    if not (trees := part_of(state, "trees.")):
        raise RecipeError("holds no trees, so `eyedge train phenotype` did not write it")
    backbone = create_timm(recipe.architecture, num_classes=0, **recipe.arguments)
    load_strictly(backbone, part_of(state, "backbone."))
    return nn.Sequential(Tokens(backbone, part_of(state, "projection.")), Votes(trees))
