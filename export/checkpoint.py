"""A recipe's network in PyTorch: the reference for every graph made from it."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.layers.pos_embed import resample_abs_pos_embed

from eyedge.errors import RecipeError
from eyedge.export.recipe import ModelRecipe
from eyedge.imaging import Pixels


class Reference:
    """A checkpoint loaded strictly into its timm architecture. Loading runs nothing from it."""

    def __init__(self, recipe: ModelRecipe) -> None:
        self.recipe = recipe
        state = _read_state(recipe.checkpoint)
        if not timm.is_model(recipe.architecture):
            raise RecipeError(f"{recipe.name}: timm has no architecture {recipe.architecture!r}")
        arguments: dict[str, Any] = dict(recipe.arguments or {})
        if "pos_embed" in state:
            arguments["img_size"] = recipe.preprocess.side
        try:
            network = timm.create_model(
                recipe.architecture, pretrained=False, num_classes=len(recipe.outputs), **arguments
            )
            if "pos_embed" in state and hasattr(network, "pos_embed"):
                state["pos_embed"] = _fit_positions(state["pos_embed"], network)
            network.load_state_dict(state, strict=True)
            self.network = network.eval()
            self.logits(np.zeros((8, 8, 3), np.uint8))
        except (RuntimeError, TypeError, AssertionError) as error:
            raise RecipeError(
                f"{recipe.checkpoint}: does not fit {recipe.architecture} with "
                f"{len(recipe.outputs)} outputs at {recipe.preprocess.side} px: {str(error)[:600]}"
            ) from error
        for module in self.network.modules():
            # Plain products and softmax: some TensorRT releases miscompile the fused form.
            if hasattr(module, "fused_attn"):
                vars(module)["fused_attn"] = False

    def logits(self, crop: Pixels) -> NDArray[np.float32]:
        """The network's outputs for a fundus crop."""
        with torch.inference_mode():
            output = self.network(torch.from_numpy(self.recipe.preprocess(crop)))[0]
        if not output.isfinite().all():
            raise RecipeError(f"{self.recipe.checkpoint}: its outputs are not finite")
        return np.asarray(output)


def _read_state(path: Path) -> dict[str, torch.Tensor]:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        state = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise RecipeError(
            f"{path}: is not a file of plain tensors, and loading it could run code. "
            "Save the state dict alone, preferably as .safetensors."
        ) from error
    except (OSError, SafetensorError, RuntimeError, EOFError, LookupError) as error:
        raise RecipeError(f"{path}: cannot be read as a checkpoint: {error}") from error
    if not isinstance(state, dict):
        raise RecipeError(f"{path}: holds a {type(state).__name__}, not a state dict")
    return dict(state.get("state_dict", state))


def _fit_positions(stored: torch.Tensor, network: Any) -> torch.Tensor:
    """Resample a ViT's position embedding to the deployed size once, so the graph need not."""
    if stored.shape == network.pos_embed.shape:
        return stored
    prefix = 0 if getattr(network, "no_embed_class", False) else network.num_prefix_tokens
    grid = list(network.patch_embed.grid_size)
    return torch.as_tensor(resample_abs_pos_embed(stored.float(), grid, num_prefix_tokens=prefix))
