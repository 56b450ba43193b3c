"""Train from a recipe, whose tables say what kind it is. Naming the KIND too has that checked."""

import argparse
import importlib
from pathlib import Path
from typing import Any, NamedTuple

from eyedge.errors import EyedgeError, RecipeError
from eyedge.export.recipe_file import add_recipe_arguments, read_recipe
from eyedge.train.networks import keep_freed_memory


class _Kind(NamedTuple):
    """The table that marks its recipes. Its schema and its function are imported only if needed."""

    table: str
    schema: str
    function: str
    outcome: str


_EXPORT = "Wrote {out}. To make the pack, run: eyedge export {made}"
_PACK = "Wrote {made}. `eyedge inspect` explains it."
_BACKBONE = "Wrote {made}. Another recipe can `start` from it."
_AUC = "Wrote {out}. Validation AUC, reject against the rest: {made:.3f}"
_KINDS = {
    "detector": _Kind("networks", "recipe.FineTuning", "finetune.fine_tune", _EXPORT),
    "low-shot": _Kind("low_shot", "recipe.LowShotRecipe", "low_shot.add_finding", _PACK),
    "infomax": _Kind("infomax", "recipe.InfoMaxRecipe", "infomax.pretrain", _BACKBONE),
    "dino": _Kind("dino", "disc_recipe.DinoRecipe", "dino.pretrain_dino", _BACKBONE),
    "phenotype": _Kind(
        "phenotype", "disc_recipe.PhenotypeRecipe", "phenotype.add_phenotype", _PACK
    ),
    "oct-segment": _Kind(
        "oct_segment", "segment.SegmentRecipe", "segment.train_segmenter", _EXPORT
    ),
    "quality": _Kind("graded", "quality.QualityRecipe", "quality.train_quality", _AUC),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", nargs="?", choices=_KINDS, metavar="KIND", help=", ".join(_KINDS))
    add_recipe_arguments(parser)
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        help="the folder to write, or to resume in; for a quality network, a .safetensors file",
    )


def run(arguments: argparse.Namespace) -> int:
    path, inputs, out = arguments.recipe, arguments.inputs, arguments.out
    if str(path) in _KINDS and not path.exists():
        raise EyedgeError(f"name the recipe too, as in: eyedge train {path} RECIPE.toml")
    tables = read_recipe(path, dict[str, Any], inputs)
    allowed = [_KINDS[arguments.kind]] if arguments.kind else list(_KINDS.values())
    if (kind := next((kind for kind in allowed if kind.table in tables), None)) is None:
        raise RecipeError(
            f"{path}: is not a {arguments.kind or 'training'} recipe, which has a table named "
            + " or ".join(kind.table for kind in allowed)
        )
    if kind.table == "graded" and out.exists():
        raise EyedgeError(f"{out}: already exists. Remove it, or choose another --out.")
    keep_freed_memory()
    recipe = read_recipe(path, _imported(kind.schema), inputs)
    print(kind.outcome.format(out=out, made=_imported(kind.function)(recipe, out)))
    return 0


def _imported(name: str) -> Any:
    module, attribute = name.split(".")
    return getattr(importlib.import_module(f"eyedge.train.{module}"), attribute)
