"""The schema of an export recipe. docs/export.md explains each key."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from eyedge.calibration.parity import FEWEST_IMAGES
from eyedge.export.recipe_file import Labels, Section
from eyedge.imaging import Preprocess
from eyedge.pack.manifest import (
    GATE_OUTPUTS,
    PRECISIONS,
    Name,
    Precision,
    Role,
    Text,
    Threshold,
    Version,
    require_distinct,
)

_Count = Annotated[int, Meta(ge=FEWEST_IMAGES)]


class FloatLayers(Section, kw_only=True):
    """How many leading layers stay in float in each INT8 graph."""

    cpu: Annotated[int, Meta(ge=0)] = 0
    tensorrt: Annotated[int, Meta(ge=0)] = 1


class ModelRecipe(Section, kw_only=True):
    """One timm checkpoint."""

    name: Name
    role: Role
    architecture: Text
    checkpoint: Path
    activation: Literal["sigmoid"]
    outputs: Annotated[tuple[Name, ...], Meta(min_length=1)]
    preprocess: Preprocess
    licence: Text
    origin: Text
    arguments: dict[str, bool | int | float | str] | None = None
    precisions: tuple[Precision, ...] = PRECISIONS
    float_layers: FloatLayers = field(default_factory=FloatLayers)
    stored_as: Literal["fp32", "fp16"] = "fp32"
    thresholds: dict[Name, Threshold] | None = None

    def __post_init__(self) -> None:
        if self.role == "quality" and self.outputs != GATE_OUTPUTS:
            raise ValueError(f"a quality model's outputs are {list(GATE_OUTPUTS)}")
        if self.thresholds is not None and self.thresholds.keys() != set(self.outputs):
            raise ValueError(f"`thresholds` must name exactly the outputs {list(self.outputs)}")


class Calibration(Section, kw_only=True):
    """Where to draw the images that set INT8 ranges, and the others that check parity."""

    images: Path
    split: str | None = None
    calibrate_on: _Count = 128
    check_on: _Count = 64


class FindingLabels(Labels, kw_only=True):
    """Labelled eyes that set the detectors' thresholds."""

    specificity: Threshold
    priority: dict[Name, Annotated[float, Meta(gt=0)]] | None = None


class QualityLabels(Labels, kw_only=True):
    """Graded photographs that set the quality model's thresholds."""

    rejects_caught: Threshold


class Recipe(Section, kw_only=True):
    """What `eyedge export` reads."""

    name: Name
    version: Version
    not_screened: Annotated[tuple[Text, ...], Meta(min_length=1)]
    min_fundus_px: Annotated[int, Meta(ge=1)]
    models: tuple[ModelRecipe, ...]
    calibration: Calibration
    findings: FindingLabels | None = None
    quality: QualityLabels | None = None
    notes: str = ""

    def __post_init__(self) -> None:
        findings = [name for model in self.with_role("detector") for name in model.outputs]
        require_distinct("model", (model.name for model in self.models))
        require_distinct("finding", findings)
        if not findings or len(self.with_role("quality")) > 1:
            raise ValueError("a recipe needs a detector, and at most one quality model")
        if self.findings and (unknown := set(self.findings.priority or ()) - set(findings)):
            raise ValueError(f"`priority` names {sorted(unknown)}, which no detector outputs")
        for model in self.models:
            table = "quality" if model.role == "quality" else "findings"
            if model.thresholds is None and getattr(self, table) is None:
                raise ValueError(
                    f"{model.name} needs `thresholds`, or a [{table}] table to fit them"
                )

    def with_role(self, role: Role) -> list[ModelRecipe]:
        """The quality models, or the detectors."""
        return [model for model in self.models if model.role == role]
