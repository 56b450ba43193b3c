"""Each kind of checkpoint, as a network to compare with and an ONNX graph to convert."""

import importlib
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from eyedge.calibration.store import Store
from eyedge.export import model_recipe as kinds
from eyedge.export.sources import foundation, frozen, libraries, trees
from eyedge.export.sources.ready_onnx import OnnxSource
from eyedge.export.sources.tracing import TorchSource


class Source(Protocol):
    """A trained network, from a float32 NCHW image to one row of raw outputs."""

    def infer(self, tensor: NDArray[np.float32]) -> NDArray[Any]: ...

    def graph(self) -> ir.Model: ...


def complete(recipe: kinds.AnyModel) -> kinds.AnyModel:
    """Fill in whatever the checkpoint says of itself."""
    return _huggingface().complete(recipe) if isinstance(recipe, kinds.HuggingFace) else recipe


def open_source(recipe: kinds.AnyModel, store: Store) -> Source:
    """Load the checkpoint strictly, or raise RecipeError."""
    match recipe:
        case kinds.ReadyOnnx():
            return OnnxSource(recipe, store)
        case kinds.Timm():
            network = libraries.from_timm(recipe)
        case kinds.Torchvision():
            network = libraries.from_torchvision(recipe)
        case kinds.Factory():
            network = libraries.from_factory(recipe)
        case kinds.Dino():
            network = foundation.from_dino(recipe)
        case kinds.Retfound():
            network = foundation.from_retfound(recipe)
        case kinds.Frozen():
            network = frozen.from_frozen(recipe)
        case kinds.Trees():
            network = trees.from_trees(recipe)
        case kinds.HuggingFace():
            network = _huggingface().from_huggingface(recipe)
    return TorchSource(network, (3, recipe.input.size, recipe.input.size))


def _huggingface() -> Any:
    """transformers takes seconds to import, which other recipes need not wait for."""
    return importlib.import_module("eyedge.export.sources.huggingface")
