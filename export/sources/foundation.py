"""DINO, DINOv2 and RETFound checkpoints, in the layouts that their authors' code writes."""

import math
import re
from typing import Any

import torch

from eyedge.errors import RecipeError, naming
from eyedge.export.model_recipe import Dino, Retfound
from eyedge.export.sources.libraries import create_timm
from eyedge.export.sources.state import State, load_strictly, read_state

_PRETRAINING_ONLY = ("decoder_", "mask_token")


class _Probe(torch.nn.Module):
    """A linear head on the class tokens of the last blocks, and perhaps the mean patch token."""

    def __init__(self, backbone: Any, recipe: Dino) -> None:
        super().__init__()
        self.backbone, self._blocks, self._mean = backbone, recipe.class_tokens, recipe.patch_mean
        parts = recipe.class_tokens + (recipe.patch_mean != "none")
        self.head = torch.nn.Linear(parts * backbone.embed_dim, recipe.width)

    def forward(self, image: torch.Tensor) -> Any:
        blocks = self.backbone.get_intermediate_layers(
            image, self._blocks, return_prefix_tokens=True, norm=True
        )
        features = torch.cat([prefix[:, 0] for _, prefix in blocks], dim=1)
        mean = blocks[-1][0].mean(dim=1)
        if self._mean == "appended":
            features = torch.cat([features, mean], dim=1)
        elif self._mean == "interleaved":
            features = torch.stack([features, mean], dim=2).flatten(1)
        return self.head(features)


def from_dino(recipe: Dino) -> torch.nn.Module:
    """A backbone, without the projection head that pretraining used, and a linear classifier."""
    state = _backbone(read_state(recipe.checkpoint))
    size = recipe.input.size
    backbone = create_timm(recipe.architecture, num_classes=0, img_size=size, **recipe.arguments)
    load_strictly(
        backbone, _as_timm({k: v for k, v in state.items() if k[:5] != "head."}, backbone)
    )
    probe = _Probe(backbone, recipe)
    with naming(f"its head, {recipe.head}"):
        head = read_state(recipe.head)
        load_strictly(probe.head, {key.removeprefix("linear."): v for key, v in head.items()})
    return probe


def from_retfound(recipe: Retfound) -> torch.nn.Module:
    """A fine-tuned ViT. It pools the patches if it has `fc_norm`, or else takes the class token."""
    state = _backbone(read_state(recipe.checkpoint))
    if "head.weight" not in state:
        raise RecipeError(
            "has no classification head, so it is a feature extractor and cannot screen. "
            "Fine-tune it first."
        )
    pooled = "fc_norm.weight" in state
    if pooled != (recipe.fc_norm is not None):
        raise RecipeError(
            'state `fc_norm`: "twice" if RETFound\'s code of February 2025 or later trained it, '
            'and "once" if earlier code did'
            if pooled
            else "has no fc_norm layer, so the recipe must not state `fc_norm`"
        )
    network = create_timm(
        recipe.architecture,
        num_classes=recipe.width,
        img_size=recipe.input.size,
        global_pool="avg" if pooled else "token",
        **recipe.arguments,
    )
    load_strictly(network, _as_timm(state, network))
    if recipe.fc_norm == "twice":
        network.fc_norm = torch.nn.Sequential(network.fc_norm, network.fc_norm)
    assert isinstance(network, torch.nn.Module)
    return network


def as_start(state: State, network: Any) -> State:
    """A DINO, DINOv2 or RETFound checkpoint, as first weights for a timm ViT."""
    if not any(key.endswith("cls_token") for key in state):
        return state
    state, own = _backbone(state), network.state_dict()
    state = {k: v for k, v in state.items() if not k.startswith(("head.mlp.", "head.last_layer."))}
    # The last norm comes before pooling in pretraining, and after it if the patches are averaged.
    for old, new in (("norm.", "fc_norm."), ("fc_norm.", "norm.")):
        if f"{new}weight" in own and f"{new}weight" not in state:
            state = {re.sub(f"^{old}", new, key): value for key, value in state.items()}
    return _as_timm(state, network) if "register_tokens" in state else state


def _backbone(state: State) -> State:
    """Drop what only pretraining uses, and undo DINOv2's grouping of blocks into chunks."""
    if any(key.startswith("backbone.") for key in state):
        kept = ("backbone.", "head.weight", "head.bias")
        state = {k.removeprefix("backbone."): v for k, v in state.items() if k.startswith(kept)}
    return {
        re.sub(r"^blocks\.\d+\.(?=\d)", "blocks.", key): value
        for key, value in state.items()
        if not key.startswith(_PRETRAINING_ONLY)
    }


def _as_timm(state: State, network: Any) -> State:
    """Fit the position embedding to the network's size, exactly as DINO and DINOv2 do."""
    if "pos_embed" not in state or "cls_token" not in state:
        raise RecipeError("is not a vision transformer: it has no pos_embed or no cls_token")
    state, stored = dict(state), state["pos_embed"].float()
    old, new = math.isqrt(stored.shape[1]), network.patch_embed.grid_size[0]
    of_class, of_patches = stored[:, : -old * old], stored[:, -old * old :]
    registers = "register_tokens" in state or "reg_token" in state
    if old != new:
        grid = of_patches.reshape(1, old, old, -1).permute(0, 3, 1, 2)
        # Without registers they ask for a tenth of a patch more, which shifts the samples.
        how: Any = (
            {"size": new, "antialias": True} if registers else {"scale_factor": (new + 0.1) / old}
        )
        grid = torch.nn.functional.interpolate(grid, mode="bicubic", **how)
        of_patches = grid.flatten(2).transpose(1, 2)
    if "register_tokens" in state:
        state["reg_token"] = state.pop("register_tokens")
        state["cls_token"], state["pos_embed"] = state["cls_token"] + of_class, of_patches
    else:
        state["pos_embed"] = torch.cat([of_class, of_patches], dim=1)
    return state
