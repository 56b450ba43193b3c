"""Train from a recipe: detectors, a finding to add to a pack, a backbone, or a quality network."""

import argparse
from pathlib import Path
from typing import Any

from eyedge.errors import EyedgeError, RecipeError
from eyedge.export.recipe_file import add_recipe_arguments, read_recipe
from eyedge.train.finetune import fine_tune
from eyedge.train.infomax import pretrain
from eyedge.train.low_shot import add_finding
from eyedge.train.networks import keep_freed_memory
from eyedge.train.quality import QualityRecipe, train_quality
from eyedge.train.recipe import FineTuning, InfoMaxRecipe, LowShotRecipe
from eyedge.train.segment import SegmentRecipe, train_segmenter


def configure(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        help="the folder to write, or to resume in; for a quality network, a .safetensors file",
    )


def run(arguments: argparse.Namespace) -> int:
    path, inputs, out = arguments.recipe, arguments.inputs, arguments.out
    tables = read_recipe(path, dict[str, Any], inputs)
    keep_freed_memory()
    if "networks" in tables:
        written = fine_tune(read_recipe(path, FineTuning, inputs), out)
        print(f"Wrote {out}. To make the pack, run: eyedge export {written}")
    elif "low_shot" in tables:
        pack = add_finding(read_recipe(path, LowShotRecipe, inputs), out)
        print(f"Wrote {pack}. `eyedge inspect` explains it.")
    elif "infomax" in tables:
        backbone = pretrain(read_recipe(path, InfoMaxRecipe, inputs), out)
        print(f"Wrote {backbone}. Another recipe can `start` from it.")
    elif "oct_segment" in tables:
        written = train_segmenter(read_recipe(path, SegmentRecipe, inputs), out)
        print(f"Wrote {out}. To make the pack, run: eyedge export {written}")
    elif "graded" in tables:
        if out.exists():
            raise EyedgeError(f"{out}: already exists. Remove it, or choose another --out.")
        auc = train_quality(read_recipe(path, QualityRecipe, inputs), out)
        print(f"Wrote {out}. Validation AUC, reject against the rest: {auc:.3f}")
    else:
        raise RecipeError(
            f"{path}: is not a training recipe, which has [[networks]], [low_shot], [infomax] "
            "or [graded]"
        )
    return 0
