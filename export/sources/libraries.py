"""Networks that timm, torchvision or the user's own function builds."""

import runpy
import sys
from typing import Any

import timm
import torch
import torchvision
from timm.layers.pos_embed import resample_abs_pos_embed

from eyedge.errors import RecipeError
from eyedge.export.model_recipe import Factory, Timm, Torchvision
from eyedge.export.sources.state import State, load_strictly, read_state

_AUXILIARY_HEADS = ("AuxLogits.", "aux1.", "aux2.")  # only training uses them


def require_timm(architecture: str) -> None:
    """Refuse an unknown name, and one that would fetch its definition from a hub."""
    if not timm.is_model(architecture):
        raise RecipeError(f"timm has no architecture {architecture!r}")


def create_timm(architecture: str, pretrained: bool = False, /, **arguments: Any) -> Any:
    """A timm network, untrained unless `pretrained`."""
    require_timm(architecture)
    return timm.create_model(architecture, pretrained=pretrained, **arguments)


def from_timm(recipe: Timm) -> torch.nn.Module:
    """The network that a timm state dict describes."""
    state = read_state(recipe.checkpoint)
    size = {"img_size": recipe.input.size} if "pos_embed" in state else {}
    network = create_timm(recipe.architecture, num_classes=recipe.width, **size | recipe.arguments)
    load_timm(network, state)
    assert isinstance(network, torch.nn.Module)
    return network


def load_timm(network: Any, state: State) -> None:
    """A ViT's position embedding is resampled to the network's size once, so the graph need not."""
    if "pos_embed" in state and state["pos_embed"].shape != network.pos_embed.shape:
        prefix = 0 if getattr(network, "no_embed_class", False) else network.num_prefix_tokens
        grid = list(network.patch_embed.grid_size)
        state["pos_embed"] = resample_abs_pos_embed(state["pos_embed"].float(), grid, None, prefix)
    load_strictly(network, {k: v for k, v in state.items() if not k.startswith(_AUXILIARY_HEADS)})


def from_torchvision(recipe: Torchvision) -> torch.nn.Module:
    """Inception and GoogLeNet may renormalise their input, and a checkpoint does not say."""
    state, arguments = read_state(recipe.checkpoint), dict(recipe.arguments)
    if recipe.architecture not in torchvision.models.list_models(torchvision.models):
        raise RecipeError(f"torchvision has no classifier {recipe.architecture!r}")
    if recipe.architecture in ("inception_v3", "googlenet"):
        if "transform_input" not in arguments:
            raise RecipeError(
                "state `arguments.transform_input`: true if training started from torchvision's "
                "pretrained weights, and otherwise false"
            )
        arguments |= {"aux_logits": False, "init_weights": False}
    network: torch.nn.Module = torchvision.models.get_model(
        recipe.architecture, weights=None, num_classes=recipe.width, **arguments
    )
    load_strictly(network, {k: v for k, v in state.items() if not k.startswith(_AUXILIARY_HEADS)})
    return network


def from_factory(recipe: Factory) -> torch.nn.Module:
    """Run the file that the recipe names, which may import its neighbours."""
    sys.path.insert(0, folder := str(recipe.file.parent))
    try:
        network = runpy.run_path(str(recipe.file))[recipe.function](**recipe.arguments)
    except Exception as error:  # the user's code may raise anything
        raise RecipeError(f"{recipe.function} in {recipe.file} failed: {error!r}") from error
    finally:
        sys.path.remove(folder)
    if not isinstance(network, torch.nn.Module):
        raise RecipeError(f"{recipe.function} in {recipe.file} did not return a torch.nn.Module")
    load_strictly(network, read_state(recipe.checkpoint))
    return network
