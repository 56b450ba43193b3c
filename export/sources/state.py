"""Read a checkpoint's tensors without running anything from it, and load them strictly."""

import argparse
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from eyedge.errors import RecipeError

State = dict[str, torch.Tensor]

_WRAPPERS = ("state_dict", "model_state_dict", "model", "teacher")
_PREFIXES = ("module.", "_orig_mod.")  # of DataParallel and torch.compile
# Training loops save their options beside the weights, and their losses as NumPy's numbers.
_SCALAR: Any = np.float64(0).__reduce__()[0]
_HARMLESS: list[Any] = [
    argparse.Namespace,
    np.dtype,
    *(type(np.dtype(kind)) for kind in ("f2", "f4", "f8", "i4", "i8", "?")),
    *((_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
]


def read_stored(path: Path) -> object:
    """The tensors and plain values in a checkpoint."""
    try:
        if path.suffix == ".safetensors":
            stored: object = load_file(path)
        else:
            # Mapping leaves the optimiser's state, twice the model's size, on the disk.
            with torch.serialization.safe_globals(_HARMLESS):
                stored = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        raise RecipeError(
            "is not a file of plain tensors, and loading it could run code. "
            "Save the state dict alone, preferably as .safetensors."
        ) from error
    except (OSError, SafetensorError, RuntimeError, EOFError, LookupError) as error:
        raise RecipeError(f"cannot be read as a checkpoint: {error}") from error
    return stored


def part_of(state: State, prefix: str) -> State:
    """The tensors whose names begin so, without that beginning."""
    return {
        key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)
    }


def read_state(path: Path) -> State:
    """The state dict in a file, out of whatever a training loop wrapped it in."""
    if isinstance(stored := read_stored(path), dict):
        stored = next(
            (stored[key] for key in _WRAPPERS if isinstance(stored.get(key), dict)), stored
        )
    if not isinstance(stored, dict) or not all(map(torch.is_tensor, stored.values())):
        raise RecipeError(f"holds no state dict, either alone or under one of {list(_WRAPPERS)}")
    for prefix in _PREFIXES:
        if all(key.startswith(prefix) for key in stored):
            stored = {key.removeprefix(prefix): value for key, value in stored.items()}
    return stored


def load_strictly(network: torch.nn.Module, state: State) -> None:
    """Every tensor must find its place, and every place its tensor."""
    try:
        network.load_state_dict(state, strict=True)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:600]
        raise RecipeError(f"does not fit the network that the recipe describes: {cause}") from error
