"""nnU-Net v2 checkpoints of a plain 2D U-Net. Each holds its own plans and labels."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import torch

from eyedge.errors import RecipeError
from eyedge.export.sources.state import load_strictly, read_stored
from eyedge.export.sources.unet import Shape, UNet
from eyedge.oct.feed import Feed
from eyedge.oct.legend import Label

_LEVELS = {
    "ZScoreNormalization": "zscore",
    "RGBTo01Normalization": "unit",
    "RescaleTo01Normalization": "range",
    "NoNormalization": "raw",
}
_ALIASES = (".all_modules.", "decoder.encoder.")  # second names for the same tensors


class Imported(NamedTuple):
    network: torch.nn.Module
    feed: Feed
    classes: tuple[Label, ...]


def from_nnunet(path: Path) -> Imported:
    """Raise RecipeError for anything that would not be reproduced exactly."""
    stored: Any = read_stored(path)
    try:
        made = stored["init_args"]
        plan, labels = _plan(made["plans"], made["configuration"]), made["dataset_json"]["labels"]
        labels = {name: value for name, value in labels.items() if name != "ignore"}
        _require_plain(made["plans"], plan, labels)
        shape = msgspec.convert(_shape(plan), Shape)
        feed = {"height": plan["patch_size"][0], "width": plan["patch_size"][1], "fit": "tiles"}
        feed["levels"] = _LEVELS[plan["normalization_schemes"][0]]
        feed["mirror"] = stored.get("inference_allowed_mirroring_axes") or ()
        feed["spacing"] = None if list(plan["spacing"]) == [1, 1] else plan["spacing"]
        classes = [{"value": int(value), "name": name} for name, value in labels.items()]
        classes.sort(key=lambda label: label["value"])
        imported = Imported(
            UNet(shape, len(classes)),
            msgspec.convert(feed, Feed),
            msgspec.convert(classes, tuple[Label, ...]),
        )
        weights = stored["network_weights"].items()
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise RecipeError(f"is not an nnU-Net v2 checkpoint that can be read: {error!r}") from error
    state = {
        k.removeprefix("_orig_mod."): v for k, v in weights if not any(a in k for a in _ALIASES)
    }
    load_strictly(imported.network, state)
    return imported


def _plan(plans: Any, name: str) -> dict[str, Any]:
    own = plans["configurations"][name]
    return dict((_plan(plans, own["inherits_from"]) if "inherits_from" in own else {}) | own)


def _require_plain(plans: Any, plan: dict[str, Any], labels: dict[str, Any]) -> None:
    kind = plan.get("UNet_class_name") or plan["architecture"]["network_class_name"]
    schemes = plan["normalization_schemes"]
    for wrong, message in (
        (len(plan["patch_size"]) != 2, "is 3D: import the 2d configuration"),
        (not kind.endswith("PlainConvUNet"), f"is a {kind}, and only a PlainConvUNet is supported"),
        (len(schemes) != 1, f"takes {len(schemes)} channels, and a B-scan has one"),
        (schemes[0] not in _LEVELS, f"uses {schemes[0]}, which is not one of {list(_LEVELS)}"),
        (any(plan["use_mask_for_norm"]), "normalises within a mask, which is not supported"),
        (list(plans["transpose_forward"]) != [0, 1, 2], "transposes its scans"),
        (any(isinstance(v, list | tuple) for v in labels.values()), "labels regions, not classes"),
    ):
        if wrong:
            raise RecipeError(message)


def _shape(plan: dict[str, Any]) -> dict[str, Any]:
    shape: dict[str, Any] = {"norm": "instance", "leak": 0.01}
    if "architecture" not in plan:  # before nnU-Net 2.3
        stages = range(len(plan["conv_kernel_sizes"]))
        first, most = plan["UNet_base_num_features"], plan["unet_max_num_features"]
        return shape | {
            "features": [min(first * 2**stage, most) for stage in stages],
            "strides": plan["pool_op_kernel_sizes"],
            "kernels": plan["conv_kernel_sizes"],
            "encoder": plan["n_conv_per_stage_encoder"],
            "decoder": plan["n_conv_per_stage_decoder"],
        }
    own = plan["architecture"]["arch_kwargs"]
    if not (own["norm_op"].endswith("InstanceNorm2d") and own["nonlin"].endswith("LeakyReLU")):
        raise RecipeError(f"has {own['norm_op']} and {own['nonlin']}, which are not nnU-Net's own")
    return shape | {
        "leak": (own.get("nonlin_kwargs") or {}).get("negative_slope", 0.01),
        "features": own["features_per_stage"],
        "strides": own["strides"],
        "kernels": own["kernel_sizes"],
        "encoder": own["n_conv_per_stage"],
        "decoder": own["n_conv_per_stage_decoder"],
    }
