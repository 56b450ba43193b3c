"""The schema of a recipe that makes an OCT pack. docs/oct-models.md explains each key."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from eyedge.calibration.ranges import Method
from eyedge.export.recipe_file import Section
from eyedge.export.sources.unet import Shape
from eyedge.oct.feed import Feed, Length
from eyedge.pack.model import PRECISIONS, Name, Precision, Text, Version


class _Source(Section, kw_only=True, tag_field="source"):
    """The networks in `checkpoints` are averaged."""

    checkpoints: Annotated[tuple[Path, ...], Meta(min_length=1)]
    licence: Text
    origin: Text
    precisions: tuple[Precision, ...] = PRECISIONS
    ranges: Annotated[tuple[Method, ...], Meta(min_length=1)] = ("mse", "minmax")


class Trained(_Source, kw_only=True, tag="unet"):
    """As `eyedge train oct-segment` leaves it."""

    shape: Shape
    height: Length
    width: Length
    legend: Path

    def __post_init__(self) -> None:
        self.shape.check_fits(self.height, self.width)

    @property
    def feed(self) -> Feed:
        return Feed.stretching(self.height, self.width)


class NnUNet(_Source, kw_only=True, tag="nnunet"):
    """Each checkpoint holds its own plans and labels. A `legend` gives the labels other names."""

    legend: Path | None = None
    mirror: bool = True


class Scans(Section, kw_only=True):
    """A table of B-scans, or a folder of them. A `mask` column makes Dice part of parity."""

    images: Path
    split: str | None = None


class SegmenterRecipe(Section, kw_only=True):
    """What `eyedge export` reads, if it has a `[segmenter]` table."""

    name: Name
    version: Version
    notes: str = ""
    segmenter: Trained | NnUNet
    parity: Scans
    calibration: Scans | None = None
    dice_loss: Annotated[float, Meta(gt=0, lt=1)] = 0.01

    def __post_init__(self) -> None:
        if not self.calibration and set(self.segmenter.precisions) - {"fp32"}:
            raise ValueError("only a segmenter in fp32 alone can lack [calibration]")
