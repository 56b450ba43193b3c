"""The schema of each network in a manifest. docs/pack-format.md explains each field."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Generic, Literal, TypeVar

import msgspec
import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike, NDArray

from eyedge.imaging import Preprocess, Subject
from eyedge.imaging.preprocess import side_needed
from eyedge.oct.feed import Feed
from eyedge.oct.legend import Label, classes_of

INPUT, OUTPUT, EVIDENCE = "image", "logits", "evidence"
GATE_OUTPUTS = [("gradable", "retina"), ("gradable", "retina", "sharp")]

Precision = Literal["fp32", "fp16", "int8"]
PRECISIONS: tuple[Precision, ...] = ("fp32", "fp16", "int8")
Target = Literal["cpu", "tensorrt"]
TARGETS: tuple[Target, ...] = ("cpu", "tensorrt")
Role = Literal["quality", "detector", "refiner", "phenotype"]

Name = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_-]{0,63}\Z")]
Version = Annotated[str, Meta(pattern=r"^[0-9][A-Za-z0-9.+-]{0,63}\Z")]
Text = Annotated[str, Meta(min_length=1)]
Threshold = Annotated[float, Meta(gt=0, lt=1)]
FileName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}\Z")]
Share = Annotated[float, Meta(ge=0, le=1)]
_Deciles = Annotated[tuple[float, ...], Meta(min_length=9, max_length=9)]
Count = Annotated[int, Meta(ge=1)]


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Parity(Record, frozen=True):
    """How far a graph was from its source network. Each figure is its worst output's."""

    images: Count
    largest_change: Share
    mean_change: Share
    decisions_unchanged: Share
    auc_loss: float | None


class Overlap(Record, frozen=True):
    """How far a graph's masks were from its source network's. `dice_loss` is its worst class's."""

    images: Count
    pixels_unchanged: Share
    dice_loss: float | None


class Built(Record, frozen=True):
    """One ONNX file."""

    precision: Precision
    targets: Annotated[tuple[Target, ...], Meta(min_length=1)]
    file: FileName
    tolerance: Annotated[float, Meta(gt=0)]
    wider_layers: tuple[Text, ...]


class Graph(Built, frozen=True):
    """`tolerance` bounds its logits' distance from the golden ones."""

    parity: Parity


class MaskGraph(Built, frozen=True):
    """`tolerance` bounds the share of a golden mask's tissue that it may label otherwise."""

    overlap: Overlap


class Output(Record, frozen=True):
    """One logit. A finding at or above `confident` refers even in an ungradable image."""

    name: Name
    threshold: Threshold
    confident: Share | None
    slope: Annotated[float, Meta(gt=0)]
    intercept: float

    def __post_init__(self) -> None:
        if self.confident is not None and self.confident < self.threshold:
            raise ValueError(f"{self.name}: `confident` is below `threshold`")

    @property
    def cut(self) -> float:
        """The logit at which the probability reaches the threshold."""
        return (math.log(self.threshold / (1 - self.threshold)) - self.intercept) / self.slope

    def probability(self, logits: ArrayLike) -> NDArray[np.float64]:
        """The probability of each logit."""
        return probabilities([self], np.asarray(logits)[..., None])[..., 0]


def probabilities(outputs: Iterable[Output], logits: ArrayLike) -> NDArray[np.float64]:
    """The probability of each logit, where the last axis goes through `outputs`."""
    slopes, intercepts = np.array([(output.slope, output.intercept) for output in outputs]).T
    return sigmoid(slopes * np.asarray(logits, np.float64) + intercepts)


class Evidence(Record, frozen=True):
    """A map for each output, `cells` across, of the central share of the input that it `covers`."""

    cells: Annotated[int, Meta(ge=2, le=256)]
    covers: Annotated[float, Meta(gt=0, le=1)]


class Refinement(Record, frozen=True):
    """A second look at a finding whose logit has reached `above`, or its threshold."""

    above: float
    weight: Annotated[float, Meta(gt=0, le=1)]
    offset: float

    def blend(self, first: ArrayLike, second: ArrayLike) -> NDArray[np.float64]:
        """The finding's logit, from its detector's and its refiner's, which has a bounded say."""
        parts = np.multiply(first, 1 - self.weight), saturate(second) * self.weight
        return np.asarray(parts[0] + parts[1] + self.offset, np.float64)


_G = TypeVar("_G", bound=Built)


class Net(Record, Generic[_G], frozen=True):
    """One network, at each of its precisions."""

    name: Name
    licence: Text
    origin: Text
    layers: Annotated[int, Meta(ge=0)]
    weights: FileName
    graphs: tuple[_G, ...]
    left_out: dict[FileName, Text]

    def __post_init__(self) -> None:
        served = [f"{g.precision} for {target}" for g in self.graphs for target in g.targets]
        require_distinct("graph", served)
        if any(f"fp32 for {target}" not in served for target in TARGETS):
            raise ValueError(f"{self.name} needs an fp32 graph for every target")

    @property
    def files(self) -> set[str]:
        return {self.weights, *(graph.file for graph in self.graphs)}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of its graphs' input, and then of each output."""
        raise NotImplementedError

    def graph(self, target: Target, precision: Precision) -> _G:
        """The graph at `precision`, or at the next wider one if it does not ship in that."""
        allowed = PRECISIONS[: PRECISIONS.index(precision) + 1]
        return max(
            (g for g in self.graphs if target in g.targets and g.precision in allowed),
            key=lambda graph: allowed.index(graph.precision),
        )


class Model(Net[Graph], frozen=True):
    """A network that scores its `view`. A phenotype may apply only `when` a finding does."""

    role: Role
    view: Subject
    preprocess: Preprocess
    outputs: Annotated[tuple[Output, ...], Meta(min_length=1)]
    evidence: Evidence | None
    deciles: tuple[_Deciles, ...] | None
    refines: Refinement | None
    when: Name | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.deciles is not None and len(self.deciles) != len(self.outputs):
            raise ValueError(f"{self.name}: `deciles` needs a row for each output")
        if any((output.confident is None) == (self.role == "detector") for output in self.outputs):
            raise ValueError(f"{self.name}: `confident` is set for findings, and only for them")
        check_role(self.name, self.role, self.view, len(self.outputs), self.refines, self.when)

    @property
    def side(self) -> int:
        """How many pixels across a source are worth decoding for it."""
        return side_needed(self.preprocess, self.view)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        side, outputs = self.preprocess.side, len(self.outputs)
        shapes: dict[str, tuple[int, ...]] = {INPUT: (1, 3, side, side), OUTPUT: (1, outputs)}
        if self.evidence:
            shapes[EVIDENCE] = (1, outputs, self.evidence.cells, self.evidence.cells)
        return shapes


class Segmenter(Net[MaskGraph], frozen=True):
    """A network that labels B-scans. It gives `cells` logits, down and across, for each class."""

    feed: Feed
    classes: Annotated[tuple[Label, ...], Meta(min_length=2, max_length=255)]
    cells: tuple[Count, Count]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.feed.fit == "tiles" and self.cells != (self.feed.height, self.feed.width):
            raise ValueError(f"{self.name}: tiles need a logit for each pixel")
        if classes_of(self.classes)[0].tissue != "background":
            raise ValueError(f"{self.name}: needs a class named background")
        if any(graph.tolerance >= 0.5 for graph in self.graphs):
            raise ValueError(f"{self.name}: a constant output would pass the golden check")

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        feed = self.feed
        return {INPUT: (1, 1, feed.height, feed.width), OUTPUT: (1, len(self.classes), *self.cells)}


def check_role(
    name: str, role: Role, view: Subject, outputs: int, refines: object, when: object
) -> None:
    """Raise ValueError if the rest of a model does not suit its role."""
    views = {"quality": "fundus", "refiner": "disc", "phenotype": "disc"}
    for wrong, message in (
        (view != views.get(role, view), f"a {role} model's `view` is {views.get(role)}"),
        ((role == "refiner") != bool(refines), "a refiner has `refines`, and no other model does"),
        (role == "refiner" and outputs != 1, "a refiner has one output"),
        (role == "phenotype" and outputs < 2, "a phenotype has two classes or more"),
        (role != "phenotype" and when, "only a phenotype has `when`"),
    ):
        if wrong:
            raise ValueError(f"{name}: {message}")


def sigmoid(logits: ArrayLike) -> NDArray[np.float64]:
    """Probabilities in double precision, which keeps large logits apart."""
    return np.asarray(np.exp(-np.logaddexp(0, -np.asarray(logits, np.float64))))


def deciles_of(logits: ArrayLike) -> tuple[tuple[float, ...], ...]:
    """Where each output's logits lie, from a table shaped (images, outputs)."""
    cuts = np.quantile(np.asarray(logits, np.float64), np.arange(1, 10) / 10, axis=0)
    return tuple(map(tuple, cuts.T.round(4).tolist()))


def saturate(logits: ArrayLike) -> NDArray[np.float64]:
    """Logits as the golden check compares them.

    Rounding error grows with a logit's size, and beyond 8 it no longer moves the probability.
    """
    return np.asarray(logits, np.float64).clip(-8, 8)


def require_distinct(kind: str, names: Iterable[str]) -> None:
    """Raise ValueError naming the first repeat."""
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"the {kind} {name!r} appears {count} times")
