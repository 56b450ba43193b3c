"""Convert checkpoints to FP32, FP16 and INT8 graphs, prove their parity, and write a pack."""

import argparse
from pathlib import Path
from typing import Any

from eyedge.calibration.report import add_report_argument, report_beside
from eyedge.export.build import export_pack
from eyedge.export.recipe import Recipe
from eyedge.export.recipe_file import add_recipe_arguments, read_recipe
from eyedge.export.segmenter import export_segmenter
from eyedge.export.segmenter_recipe import SegmenterRecipe


def configure(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)
    parser.add_argument("--out", type=Path, help="the folder to create (default: NAME-VERSION)")
    add_report_argument(parser, "OUT-report")


def run(arguments: argparse.Namespace) -> int:
    path, inputs = arguments.recipe, arguments.inputs
    recipe = (
        read_recipe(path, SegmenterRecipe, inputs)
        if "segmenter" in read_recipe(path, dict[str, Any], inputs)
        else read_recipe(path, Recipe, inputs)
    )
    out = arguments.out or Path(f"{recipe.name}-{recipe.version}")
    if isinstance(recipe, SegmenterRecipe):
        export_segmenter(recipe, out)
    else:
        export_pack(recipe, out, report_beside(out, arguments.report))
    print(f"Wrote {out}. `eyedge inspect` explains it.")
    return 0
