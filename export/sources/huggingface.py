"""An image classifier in a folder that `save_pretrained` wrote. No code is taken from it."""

from typing import Any

import msgspec
import numpy as np
import torch
import transformers
from PIL import Image
from safetensors import SafetensorError

from eyedge.errors import RecipeError
from eyedge.export.adaptor import adapt
from eyedge.export.model_recipe import HuggingFace, Input
from eyedge.imaging import SAMPLE

_LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
_FILTERS = {int(Image.Resampling.BILINEAR): "bilinear", int(Image.Resampling.BICUBIC): "bicubic"}
_ACTIVATIONS = {"single_label_classification": "softmax", "multi_label_classification": "sigmoid"}


class _Logits(torch.nn.Module):
    def __init__(self, classifier: torch.nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, image: torch.Tensor) -> Any:
        return self.classifier(pixel_values=image).logits


def complete(recipe: HuggingFace) -> HuggingFace:
    """Fill in the classes and preprocessing from the folder. The recipe may not contradict it."""
    config = _load(transformers.AutoConfig, recipe)
    stored: tuple[str, ...] | None = tuple(label for _, label in sorted(config.id2label.items()))
    if config.id2label.get(0) == "LABEL_0" or recipe.activation == "ordinal":
        stored = None
    if stored and recipe.classes not in (None, stored):
        raise RecipeError(f"its classes are {list(stored)}, in that order; the recipe's differ")
    if not (classes := stored or recipe.classes):
        raise RecipeError("does not name its classes, so the recipe must state `classes`")
    trained = _ACTIVATIONS.get(config.problem_type, recipe.activation)
    if (trained == "softmax") != (recipe.activation == "softmax"):
        raise RecipeError(f"was trained with a {trained} head, not a {recipe.activation} one")

    stated, found = recipe.preprocess, _stored_input(recipe)
    if stated and found and not np.allclose([stated.mean, stated.std], [found.mean, found.std]):
        raise RecipeError(f"has the mean {found.mean} and std {found.std}; the recipe's differ")
    if not (preprocess := stated or found):
        raise RecipeError("has no preprocessing that eyedge can reproduce: state `preprocess`")
    if preprocess.crop_rounding is None:  # as transformers' image processors crop
        preprocess = msgspec.structs.replace(preprocess, crop_rounding="down")
    try:
        return msgspec.structs.replace(recipe, classes=classes, preprocess=preprocess)
    except ValueError as error:
        raise RecipeError(str(error)) from error


def from_huggingface(recipe: HuggingFace) -> torch.nn.Module:
    """transformers would fill in a missing head at random, so every key is accounted for."""
    classifier, outcome = _load(
        transformers.AutoModelForImageClassification,
        recipe,
        attn_implementation="eager",
        dtype=torch.float32,
        output_loading_info=True,
    )
    if faults := {kind: sorted(map(str, keys))[:5] for kind, keys in outcome.items() if keys}:
        raise RecipeError(f"does not hold exactly a trained image classifier: {faults}")
    return _Logits(classifier)


def _load(kind: Any, recipe: HuggingFace, **options: Any) -> Any:
    if not (recipe.checkpoint / "config.json").is_file():
        raise RecipeError("is not a folder with a config.json")
    transformers.logging.disable_progress_bar()
    try:
        return kind.from_pretrained(recipe.checkpoint, **_LOCAL, **options)
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise RecipeError(f"transformers cannot load it: {error}") from error


def _stored_input(recipe: HuggingFace) -> Input | None:
    """What the folder's image processor does to a square, if running it bears that out."""
    if not (recipe.checkpoint / "preprocessor_config.json").is_file():
        return None
    processor = _load(transformers.AutoImageProcessor, recipe)
    square = np.asarray(Image.open(SAMPLE).crop((400, 300, 1000, 900)))
    wanted = processor(Image.fromarray(square), return_tensors="np")["pixel_values"]
    size, settings = wanted.shape[-1], processor.to_dict()
    asked = settings["size"].get("shortest_edge") or settings["size"].get("height") or size
    normalised = settings.get("do_normalize")
    for side in (asked, int(asked / (settings.get("crop_pct") or 1))):
        fields = {
            "side": side,
            "crop": size,
            "crop_rounding": "down",
            "filter": _FILTERS.get(settings.get("resample")),
            "mean": settings.get("image_mean") if normalised else (0, 0, 0),
            "std": settings.get("image_std") if normalised else (1, 1, 1),
        }
        try:
            found = msgspec.convert(fields, Input)
        except msgspec.ValidationError:
            continue
        got = adapt(found.on_device(square), found)
        if got.shape == wanted.shape and np.abs(got - wanted).max() * min(found.std) < 3 / 255:
            return found
    return None
