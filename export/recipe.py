"""The schema of an export recipe. docs/export.md explains each key."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from eyedge.calibration.margins import MARGINS, Margins
from eyedge.calibration.selection import FEWEST
from eyedge.evaluation.labels import LabelledSet
from eyedge.export.model_recipe import AnyModel
from eyedge.export.recipe_file import Labels, Section
from eyedge.imaging import Subject
from eyedge.pack.model import Name, Precision, Text, Threshold, Version, require_distinct


class Calibration(Section, kw_only=True):
    """Where to draw the images that set INT8 ranges, or a `record` of those drawn before."""

    images: Path
    split: str | None = None
    size: Annotated[int, Meta(ge=FEWEST)] = 160
    record: Path | None = None


class ParitySet(Section, kw_only=True):
    """The images on which each precision is compared with its source."""

    images: Path
    split: str | None = None


class FindingLabels(Labels, kw_only=True):
    """Labelled eyes that set the detectors' thresholds."""

    specificity: Threshold
    sensitivity: dict[Name, Annotated[float, Meta(gt=0, le=1)]] = {}
    priority: dict[Name, Annotated[float, Meta(gt=0)]] = {}


class QualityLabels(Labels, kw_only=True):
    """Graded photographs that set the quality model's thresholds."""

    rejects_caught: Threshold
    least_sharpness: Threshold = 0.5


class Base(Section, kw_only=True):
    """A pack whose models are all kept as they are. The default is the bundled one."""

    pack: Path | None = None


class Recipe(Section, kw_only=True):
    """What `eyedge export` reads."""

    name: Name
    version: Version
    not_screened: Annotated[tuple[Text, ...], Meta(min_length=1)]
    min_fundus_px: Annotated[int, Meta(ge=1)]
    models: tuple[AnyModel, ...]
    shows: Subject | None = None
    extends: Base | None = None
    calibration: Calibration | None = None
    parity: ParitySet | None = None
    margins: dict[Precision, dict[str, float]] = {}
    findings: FindingLabels | None = None
    quality: QualityLabels | None = None
    notes: str = ""

    def __post_init__(self) -> None:
        require_distinct("model", (model.name for model in self.models))
        require_distinct("finding", self.finding_names)
        roles = [model.role for model in self.models]
        if not ("detector" in roles or (roles and self.extends)) or roles.count("quality") > 1:
            raise ValueError("a recipe needs a detector, and at most one quality model")
        if len({model.view == "circle" for model in self.models}) > 1:
            raise ValueError("models of circle scans go in a pack of their own")
        if "refiner" in roles and not self.extends:
            raise ValueError("a refiner is added to a pack that its recipe `extends`")
        if self.extends and ("quality" in roles or (self.findings and self.view != "circle")):
            raise ValueError(
                "a recipe that `extends` a pack adds no quality model, and states its `thresholds`"
            )
        narrow = any(set(model.precisions) - {"fp32"} for model in self.models)
        if not self.calibration and (narrow or not self.parity):
            raise ValueError("only a recipe with [parity], all in fp32, can lack [calibration]")
        for model in self.models:
            table = {"quality": "quality", "detector": "findings"}.get(model.role)
            if table and model.thresholds is None and getattr(self, table) is None:
                raise ValueError(
                    f"{model.name} needs `thresholds`, or a [{table}] table to fit them"
                )
        self.all_margins()

    @property
    def view(self) -> Subject:
        """What must be found in a picture for every model to be able to score it."""
        return next((model.view for model in self.models if model.view != "fundus"), "fundus")

    def read(self, source: Path, split: str | None) -> LabelledSet:
        """One of the sets that it names."""
        usual = "circle" if self.view == "circle" else "fundus"
        return LabelledSet.read(source, split).showing(self.shows or usual)

    @property
    def finding_names(self) -> list[str]:
        """Every detector's outputs."""
        return [name for model in self.models if model.role == "detector" for name in model.outputs]

    def all_margins(self) -> dict[Precision, Margins]:
        """The default margins, with the recipe's changes."""
        return {
            precision: msgspec.convert(
                msgspec.structs.asdict(default) | self.margins.get(precision, {}), Margins
            )
            for precision, default in MARGINS.items()
        }
