"""From trained networks to the recipe that `eyedge export` takes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from eyedge.errors import RecipeError
from eyedge.evaluation.accuracy import Accuracy
from eyedge.evaluation.labels import LabelledSet
from eyedge.export.recipe import Recipe
from eyedge.imaging import Subject
from eyedge.pack import Pack
from eyedge.tables import write_table
from eyedge.text import inert
from eyedge.train import networks
from eyedge.train.recipe import Backbone

FILE_NAME = "export.toml"
Tables = dict[str, Any]


def model_table(name: str, recipe: Backbone, origin: str, view: Subject) -> Tables:
    """The keys that every trained model's `[[models]]` table has."""
    start = "timm's pretrained weights" if recipe.pretrained else "random weights"
    start = recipe.start.name if recipe.start else start
    return {
        "name": name,
        "view": view,
        "architecture": recipe.architecture,
        "arguments": networks.arguments(recipe),
        "checkpoint": f"{name}.safetensors",
        "activation": "sigmoid",
        "preprocess": msgspec.structs.asdict(recipe.preprocess),
        "licence": "Not stated",
        "origin": f"{recipe.architecture}, from {start}, {origin}",
    }


def extending(base: Pack, path: Path | None, addition: str, note: str) -> Tables:
    """The keys of a recipe that adds a model to the pack at `path`, or to the bundled one."""
    manifest = base.manifest
    return {
        "name": f"{manifest.name}-{addition}"[:64],
        "version": manifest.version,
        "min_fundus_px": manifest.min_fundus_px,
        "not_screened": list(manifest.not_screened),
        "notes": f"{note}\n\nThe rest is {base.label}:\n\n{manifest.notes}",
        "extends": {"pack": str(path.absolute())} if path else {},
    }


def with_changes(tables: Tables, changes: Mapping[str, Any], schema: type = Recipe) -> Tables:
    """Lay a recipe's `[pack]` over the defaults, and check that export will take the result."""
    merged = dict(tables)
    for key, value in changes.items():
        if key in ("licence", "precisions", "stored_as"):
            merged["models"] = [model | {key: value} for model in merged["models"]]
        elif key == "not_screened" and isinstance(value, list):
            merged[key] = list(dict.fromkeys([*tables[key], *value]))
        else:
            both = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merged[key] | value if both else value
    try:
        msgspec.convert(merged, schema, dec_hook=lambda _, path: Path(path))
    except msgspec.ValidationError as error:
        raise RecipeError(f"[pack] does not make an export recipe: {error}") from error
    return merged


def write_recipe(tables: Tables, out: Path) -> Path:
    """Its relative paths start at `out`."""
    (out / FILE_NAME).write_bytes(msgspec.toml.encode(tables))
    return out / FILE_NAME


def write_labels(labelled: LabelledSet, to: Path) -> None:
    """A label file for exactly these rows, wherever their images are."""
    rows = [
        {inert(name): _cell(entry) for name, entry in row.items()} | {"file": file}
        for row, file in zip(labelled.rows, absolute_files(labelled), strict=True)
    ]
    write_table(rows, to)


def absolute_files(labelled: LabelledSet) -> list[str]:
    """Each image's path, as a table in any folder can name it."""
    return [os.path.abspath(file) for file in labelled.files]  # noqa: PTH100 (it also drops `..`)


def clears_chance(found: Accuracy, least_auc: float) -> bool:
    """Whether a finding may take part in the referral decision."""
    return found.auc is not None and found.auc.low >= least_auc


def _cell(entry: str) -> str:
    return entry if entry.removeprefix("-").replace(".", "", 1).isdecimal() else inert(entry)
