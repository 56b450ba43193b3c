"""Convert timm checkpoints to FP32, FP16 and INT8 graphs, check them, and write a pack."""

import argparse
from pathlib import Path

from eyedge.export.build import CARD, export_pack
from eyedge.export.recipe import Recipe
from eyedge.export.recipe_file import add_recipe_arguments, read_recipe


def configure(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)
    parser.add_argument("--out", type=Path, help="the folder to create (default: NAME-VERSION)")


def run(arguments: argparse.Namespace) -> int:
    recipe = read_recipe(arguments.recipe, Recipe, arguments.inputs)
    out = arguments.out or Path(f"{recipe.name}-{recipe.version}")
    export_pack(recipe, out)
    print(f"Wrote {out}. Its thresholds and parity results are in {out / CARD}.")
    return 0
