"""The schemas of the recipes for optic-disc phenotypes. docs/disc.md explains each key."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from eyedge.export.recipe_file import Section
from eyedge.imaging import Subject
from eyedge.pack.model import Name, Text
from eyedge.tables import column_name
from eyedge.train.recipe import Backbone, Count, Rate, Seed

_Counts = Annotated[tuple[Count, ...], Meta(min_length=1)]
_Rates = Annotated[tuple[Rate, ...], Meta(min_length=1)]
Kind = Literal["forest", "xgboost"]


class Dino(Backbone, kw_only=True):
    """Unlabelled images, and how to learn from them. The defaults are DINO-EYE's."""

    images: Path
    split: str | None = None
    shows: Subject = "fundus"
    view: Subject = "disc"
    epochs: Count = 250
    patience: Count = 50
    batch: Annotated[int, Meta(ge=2)] = 32
    rate: Rate = 1e-3
    local_crops: Count = 6
    local_side: Annotated[int, Meta(ge=32)] = 96
    width: Annotated[int, Meta(ge=16)] = 2048


class DinoRecipe(Section, kw_only=True):
    """What makes a self-supervised ViT."""

    seed: Seed = 0
    dino: Dino


class ForestGrid(Section, kw_only=True):
    trees: _Counts = (200, 500, 800)
    depth: _Counts = (3, 5, 7)
    leaf: _Counts = (1, 3, 5)


class BoostGrid(Section, kw_only=True):
    trees: _Counts = (50, 100)
    depth: _Counts = (5, 7)
    rate: _Rates = (0.01, 0.05)
    rows: _Rates = (0.6, 0.8)
    columns: _Rates = (0.6, 0.8)
    gamma: Annotated[tuple[Annotated[float, Meta(ge=0)], ...], Meta(min_length=1)] = (0.1, 0.3)


class Discs(Section, kw_only=True):
    """A table whose `column` holds each image's class, or a folder for each class."""

    labels: Path
    column: Text = "phenotype"
    shows: Literal["fundus", "disc"] = "fundus"
    train: str = "train"
    test: str = "test"
    merge: dict[Name, Annotated[tuple[Text, ...], Meta(min_length=1)]] = {}
    graders: tuple[Text, ...] = ()

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "column", column_name(self.column))
        msgspec.structs.force_setattr(self, "graders", tuple(map(column_name, self.graders)))


class Phenotype(Backbone, kw_only=True):
    """A frozen ViT, the classifiers to try on its features, and the pack that it `extends`."""

    name: Name = "phenotype"
    projection: Path | None = None
    copies: Count = 2
    folds: Annotated[int, Meta(ge=2)] = 3
    classifiers: Annotated[tuple[Kind, ...], Meta(min_length=1)] = ("forest", "xgboost")
    forest: ForestGrid = field(default_factory=ForestGrid)
    xgboost: BoostGrid = field(default_factory=BoostGrid)
    clusters: Annotated[int, Meta(ge=2, le=20)] = 5
    when: Name | None = None
    extends: Path | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.pretrained or self.start):
            raise ValueError("frozen features need `pretrained = true`, or a `start`")
        if self.projection and not self.start:
            raise ValueError("a `projection` belongs to the `start` that it was trained with")


class PhenotypeRecipe(Section, kw_only=True):
    """What adds a phenotype to a pack. `pack` holds any keys of an export recipe to change."""

    seed: Seed = 0
    data: Discs
    phenotype: Phenotype
    pack: dict[str, Any] = {}
