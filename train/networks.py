"""Build a timm network from a recipe, and run it on whatever device there is."""

import ctypes
import inspect
import platform
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from eyedge.calibration.journal import Table
from eyedge.errors import RecipeError, naming
from eyedge.export.model_recipe import Arguments
from eyedge.export.sources.foundation import as_start
from eyedge.export.sources.libraries import create_timm, load_timm
from eyedge.export.sources.state import State, read_state
from eyedge.export.sources.tracing import plain_attention
from eyedge.imaging import Preprocess
from eyedge.train.recipe import Backbone
from eyedge.train.squares import Squares, write_whole

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def build(recipe: Backbone, outputs: int, keep_head: bool = False) -> Any:
    """The network with its first weights. A head of another width in `start` is replaced."""
    try:
        network = create_timm(
            recipe.architecture, recipe.pretrained, num_classes=outputs, **arguments(recipe)
        )
    except (OSError, RuntimeError, TypeError, ValueError, AssertionError) as error:
        raise RecipeError(f"timm cannot make {recipe.architecture}: {error}") from error
    if recipe.start:
        with naming(recipe.start):
            state = as_start(read_state(recipe.start), network)
            own, head = network.state_dict(), head_of(network)
            stored, new = ({k: v for k, v in s.items() if k.startswith(head)} for s in (state, own))
            if not keep_head and _shapes(stored) != _shapes(new):
                state = {k: v for k, v in state.items() if k not in stored} | new
            load_timm(network, state)
    if DEVICE.type == "cpu":
        plain_attention(network)  # nearly twice as quick there, in BF16
    return network.to(DEVICE).to(memory_format=torch.channels_last).eval()


def head_of(network: Any) -> tuple[str, ...]:
    """How the names of the classifier's tensors begin."""
    layers = network.get_classifier()
    layers = layers if isinstance(layers, tuple) else (layers,)
    return tuple(f"{name}." for name, module in network.named_modules() if module in layers)


def arguments(recipe: Backbone) -> Arguments:
    """The recipe's, and the one that tells a transformer the size of its input."""
    with torch.device("meta"):
        kind = type(create_timm(recipe.architecture, **recipe.arguments))
    takes_size = "img_size" in inspect.signature(kind.__init__).parameters
    return recipe.arguments | ({"img_size": recipe.preprocess.side} if takes_size else {})


def save(state: State, to: Path) -> None:
    """Write a state dict as safetensors."""
    write_whole(to, safetensors.torch.save({k: v.cpu().contiguous() for k, v in state.items()}))


def inputs(pixels: Tensor, preprocess: Preprocess) -> Tensor:
    """From 8-bit squares, shaped (images, side, side, 3), to a network's input."""
    images = pixels.to(DEVICE, non_blocking=True).permute(0, 3, 1, 2).float()
    if images.shape[-1] != preprocess.side:
        images = torch.nn.functional.interpolate(
            images, preprocess.side, mode=preprocess.filter, antialias=True
        ).clamp_(0, 255)
    gain, offset = (torch.from_numpy(p).to(DEVICE)[:, None, None] for p in preprocess.affine())
    return images.mul_(gain).add_(offset)


def fast_arithmetic() -> AbstractContextManager[Any]:
    """BF16 where the hardware has it. Elsewhere it is emulated, ten times slower than FP32."""
    native = (
        torch.cuda.is_bf16_supported(including_emulation=False)
        if DEVICE.type == "cuda"
        else torch.cpu._is_avx512_bf16_supported()
    )
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=native)


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Asking the kernel for each afresh slows a CPU by a quarter."""
    if platform.libc_ver()[0] == "glibc":
        most_mappings, trim_threshold = -4, -1
        ctypes.CDLL(None).mallopt(most_mappings, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, -1)


def run(network: Callable[[Tensor], Tensor], squares: Squares, preprocess: Preprocess) -> Table:
    """A network's outputs for each photograph, as it is."""
    tables, step = [], 64 if DEVICE.type == "cuda" else 4
    with torch.inference_mode():
        for start in range(0, len(squares), step):
            pixels = np.array([squares[row] for row in range(len(squares))[start : start + step]])
            tables.append(network(inputs(torch.from_numpy(pixels), preprocess)).float().cpu())
    return np.asarray(torch.cat(tables).numpy(), np.float32)


def _shapes(state: State) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in state.items()}
