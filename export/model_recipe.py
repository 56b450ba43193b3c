"""The schema of one `[[models]]` table of a recipe. docs/checkpoints.md explains each key."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from eyedge.calibration.ranges import Method
from eyedge.export.recipe_file import Section
from eyedge.imaging import Preprocess, Subject
from eyedge.pack.model import (
    GATE_OUTPUTS,
    PRECISIONS,
    Name,
    Precision,
    Role,
    Text,
    Threshold,
    check_role,
    require_distinct,
)

_Classes = Annotated[tuple[Text, ...], Meta(min_length=1)]
Arguments = dict[str, bool | int | float | str]
Classifier = Literal["logistic", "forest", "svm", "neighbours"]


class Input(Preprocess, frozen=True):
    """A network's preprocessing. The centre crop and the channel order become part of its graph."""

    crop: Annotated[int, Meta(ge=32)] | None = None
    crop_rounding: Literal["nearest", "down"] | None = None
    channels: Literal["rgb", "bgr"] = "rgb"

    def __post_init__(self) -> None:
        if self.size > self.side:
            raise ValueError("`crop` is larger than `side`")

    @property
    def size(self) -> int:
        """The side of what the network itself receives."""
        return self.crop or self.side

    @property
    def margin(self) -> int:
        """The first row and column of the crop. By default it is rounded as torchvision does."""
        spare = self.side - self.size
        return spare // 2 if self.crop_rounding == "down" else round(spare / 2)

    @property
    def on_device(self) -> Preprocess:
        """The part that the device does, which is always in RGB order."""
        mean, std = self.mean, self.std
        if self.channels == "bgr":
            mean, std = mean[::-1], std[::-1]
        return Preprocess(self.side, self.filter, mean, std)


class Refines(Section, kw_only=True):
    """A refiner runs where its finding's probability is `above` this, and has this say in it."""

    above: Threshold
    weight: Annotated[float, Meta(gt=0, le=1)] = 0.5


class ModelRecipe(Section, kw_only=True, tag_field="source"):
    """What every source has. `classes` and `preprocess` are None only until read from one."""

    name: Name
    role: Role = "detector"
    view: Subject = "fundus"
    refines: Refines | None = None
    when: Name | None = None
    activation: Literal["sigmoid", "softmax", "ordinal"]
    classes: _Classes | None = None
    findings: dict[Name, _Classes] | None = None
    preprocess: Input | None = None
    licence: Text
    origin: Text
    thresholds: dict[Name, Threshold] | None = None
    auc: dict[Name, Annotated[float, Meta(gt=0.5, le=1)]] = {}
    precisions: tuple[Precision, ...] = PRECISIONS
    ranges: Annotated[tuple[Method, ...], Meta(min_length=1)] = ("minmax", "peaks", "mse")
    stored_as: Literal["fp32", "fp16"] = "fp32"

    def __post_init__(self) -> None:
        if self.classes is None or self.preprocess is None:
            if not isinstance(self, HuggingFace):
                raise ValueError(f"{self.name} must state its `classes` and `preprocess`")
            return
        require_distinct("class", self.classes)
        check_role(self.name, self.role, self.view, len(self.outputs), self.refines, self.when)
        if self.role == "phenotype":
            if self.activation != "softmax" or self.findings or self.thresholds:
                raise ValueError("a phenotype is a softmax, with no `findings` or `thresholds`")
        elif self.findings is None and self.activation != "sigmoid":
            raise ValueError(f"a {self.activation} head needs `findings`, to map classes to them")
        for finding, members in self.outputs.items():
            self._check_members(finding, members, self.classes)
        if self.role == "quality" and tuple(self.outputs) not in GATE_OUTPUTS:
            raise ValueError(f"a quality model's outputs are one of {GATE_OUTPUTS}")
        if self.thresholds is not None and self.thresholds.keys() != self.outputs.keys():
            raise ValueError(f"`thresholds` must name exactly the outputs {list(self.outputs)}")
        if not self.auc.keys() <= self.outputs.keys():
            raise ValueError(f"`auc` may name only the outputs {list(self.outputs)}")

    @property
    def outputs(self) -> dict[str, tuple[str, ...]]:
        """Each output of the finished graph, and the classes that count towards it."""
        return self.findings or {name: (name,) for name in self.classes or ()}

    @property
    def input(self) -> Input:
        """`preprocess`, once it is known."""
        assert self.preprocess is not None
        return self.preprocess

    @property
    def width(self) -> int:
        """How many logits the network gives. An ordinal head has one between each two grades."""
        return len(self.classes or ()) - (self.activation == "ordinal")

    def _check_members(
        self, finding: str, members: tuple[str, ...], classes: tuple[str, ...]
    ) -> None:
        try:
            msgspec.convert(finding, Name)
        except msgspec.ValidationError:
            raise ValueError(
                f"the class {finding!r} needs a lower-case name in `findings`"
            ) from None
        if unknown := set(members) - set(classes):
            raise ValueError(
                f"{finding} names {sorted(unknown)}, but the classes are {list(classes)}"
            )
        if self.activation != "sigmoid" and set(members) == set(classes):
            raise ValueError(f"{finding} takes in every class, so it would always be positive")
        if self.activation == "ordinal" and set(members) != set(classes[-len(set(members)) :]):
            raise ValueError(f"{finding} must list one grade and every grade above it")


class Timm(ModelRecipe, kw_only=True, tag="timm"):
    architecture: Text
    checkpoint: Path
    arguments: Arguments = {}


class Torchvision(ModelRecipe, kw_only=True, tag="torchvision"):
    architecture: Text
    checkpoint: Path
    arguments: Arguments = {}


class HuggingFace(ModelRecipe, kw_only=True, tag="huggingface"):
    checkpoint: Path


class Dino(ModelRecipe, kw_only=True, tag="dino"):
    architecture: Text
    checkpoint: Path
    head: Path
    class_tokens: Annotated[int, Meta(ge=1)]
    patch_mean: Literal["none", "appended", "interleaved"]
    arguments: Arguments = {}


class Retfound(ModelRecipe, kw_only=True, tag="retfound"):
    architecture: Text
    checkpoint: Path
    fc_norm: Literal["once", "twice"] | None = None
    arguments: Arguments = {}


class Frozen(ModelRecipe, kw_only=True, tag="frozen"):
    architecture: Text
    checkpoint: Path
    layers: tuple[int, ...]
    classifier: Classifier
    arguments: Arguments = {}


class Trees(ModelRecipe, kw_only=True, tag="trees"):
    architecture: Text
    checkpoint: Path
    arguments: Arguments = {}


class Factory(ModelRecipe, kw_only=True, tag="python"):
    file: Path
    function: Text
    checkpoint: Path
    arguments: Arguments = {}


class ReadyOnnx(ModelRecipe, kw_only=True, tag="onnx"):
    checkpoint: Path
    layout: Literal["nchw", "nhwc"]


AnyModel = Timm | Torchvision | HuggingFace | Dino | Retfound | Frozen | Trees | Factory | ReadyOnnx
