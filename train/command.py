"""Train a quality network, as a checkpoint that `eyedge export` takes."""

import argparse
from pathlib import Path

from eyedge.errors import EyedgeError
from eyedge.export.recipe_file import add_recipe_arguments, read_recipe
from eyedge.train.quality import QualityRecipe, train_quality


def configure(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, help="the .safetensors file to write")


def run(arguments: argparse.Namespace) -> int:
    if arguments.out.exists():
        raise EyedgeError(f"{arguments.out}: already exists. Remove it, or choose another --out.")
    recipe = read_recipe(arguments.recipe, QualityRecipe, arguments.inputs)
    auc = train_quality(recipe, arguments.out)
    print(f"Wrote {arguments.out}. Validation AUC, reject against the rest: {auc:.3f}")
    return 0
