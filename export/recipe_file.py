"""Read a TOML recipe into a checked structure."""

import argparse
from pathlib import Path
from typing import TypeVar

import msgspec

from eyedge.errors import RecipeError

_T = TypeVar("_T")


class Section(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A table of a recipe. A misspelt key is an error."""


class Labels(Section, kw_only=True):
    """A label file, and the split to take from it."""

    labels: Path
    split: str | None = None


def read_recipe(path: Path, schema: type[_T], inputs: Path | None) -> _T:
    """Decode `path`. Relative paths in it start at `inputs`, or else at its own folder."""
    base = inputs or path.parent
    try:
        return msgspec.toml.decode(
            path.read_text(encoding="utf-8-sig"), type=schema, dec_hook=lambda _, to: base / to
        )
    except OSError as error:
        raise RecipeError(f"{path}: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeError) as error:
        raise RecipeError(f"{path}: {error}") from error


def add_recipe_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that `read_recipe` needs."""
    parser.add_argument("recipe", type=Path, help="a TOML file")
    parser.add_argument(
        "--inputs",
        type=Path,
        metavar="FOLDER",
        help="where the recipe's relative paths start (default: the recipe's folder)",
    )
