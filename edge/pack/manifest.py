"""The schema of `manifest.json`. Every field is required; docs/pack-format.md explains each."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike, NDArray

from eyedge.imaging import Preprocess

FORMAT = 2
FILE_NAME = "manifest.json"
INPUT, OUTPUT, EVIDENCE = "image", "logits", "evidence"
GATE_OUTPUTS = [("gradable", "retina"), ("gradable", "retina", "sharp")]

Precision = Literal["fp32", "fp16", "int8"]
PRECISIONS: tuple[Precision, ...] = ("fp32", "fp16", "int8")
Target = Literal["cpu", "tensorrt"]
TARGETS: tuple[Target, ...] = ("cpu", "tensorrt")
Role = Literal["quality", "detector"]

Name = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_-]{0,63}\Z")]
Version = Annotated[str, Meta(pattern=r"^[0-9][A-Za-z0-9.+-]{0,63}\Z")]
Text = Annotated[str, Meta(min_length=1)]
Threshold = Annotated[float, Meta(gt=0, lt=1)]
_FileName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}\Z")]
_Share = Annotated[float, Meta(ge=0, le=1)]
_Deciles = Annotated[tuple[float, ...], Meta(min_length=9, max_length=9)]
_Count = Annotated[int, Meta(ge=1)]


class _Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Parity(_Record, frozen=True):
    """How far a graph was from its source network. Each figure is its worst output's."""

    images: _Count
    largest_change: _Share
    mean_change: _Share
    decisions_unchanged: _Share
    auc_loss: float | None


class Graph(_Record, frozen=True):
    """One ONNX file. `tolerance` bounds its logits' distance from the golden ones."""

    precision: Precision
    targets: Annotated[tuple[Target, ...], Meta(min_length=1)]
    file: _FileName
    tolerance: Annotated[float, Meta(gt=0)]
    wider_layers: tuple[Text, ...]
    parity: Parity


class Output(_Record, frozen=True):
    """One logit. A finding at or above `confident` refers even in an ungradable image."""

    name: Name
    threshold: Threshold
    confident: _Share | None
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
        return sigmoid(self.slope * np.asarray(logits, np.float64) + self.intercept)


class Rules(NamedTuple):
    """What a decision depends on: each model's outputs by its name, and which is the gate."""

    outputs: Mapping[str, Sequence[Output]]
    gate: str
    min_fundus_px: int


class Evidence(_Record, frozen=True):
    """A map for each output, `cells` across, of the central share of the input that it `covers`."""

    cells: Annotated[int, Meta(ge=2, le=256)]
    covers: Annotated[float, Meta(gt=0, le=1)]


class Model(_Record, frozen=True):
    """One network, at each of its precisions."""

    name: Name
    role: Role
    preprocess: Preprocess
    outputs: Annotated[tuple[Output, ...], Meta(min_length=1)]
    evidence: Evidence | None
    deciles: tuple[_Deciles, ...] | None
    licence: Text
    origin: Text
    layers: Annotated[int, Meta(ge=0)]
    weights: _FileName
    graphs: tuple[Graph, ...]
    left_out: dict[_FileName, Text]

    def __post_init__(self) -> None:
        served = [f"{g.precision} for {target}" for g in self.graphs for target in g.targets]
        require_distinct("graph", served)
        if any(f"fp32 for {target}" not in served for target in TARGETS):
            raise ValueError(f"{self.name} needs an fp32 graph for every target")
        if self.deciles is not None and len(self.deciles) != len(self.outputs):
            raise ValueError(f"{self.name}: `deciles` needs a row for each output")
        if any((output.confident is None) != (self.role == "quality") for output in self.outputs):
            raise ValueError(f"{self.name}: `confident` is set for findings, and only for them")

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each output tensor of its graphs, in order."""
        shapes: dict[str, tuple[int, ...]] = {OUTPUT: (1, len(self.outputs))}
        if self.evidence:
            shapes[EVIDENCE] = (*shapes[OUTPUT], self.evidence.cells, self.evidence.cells)
        return shapes

    def graph(self, target: Target, precision: Precision) -> Graph:
        """The graph at `precision`, or at the next wider one if it does not ship in that."""
        allowed = PRECISIONS[: PRECISIONS.index(precision) + 1]
        return max(
            (g for g in self.graphs if target in g.targets and g.precision in allowed),
            key=lambda graph: allowed.index(graph.precision),
        )


class Golden(_Record, frozen=True):
    """A fundus crop, and each source network's logits for it."""

    file: _FileName
    logits: dict[Name, tuple[float, ...]]


class Validation(_Record, frozen=True):
    """The rule "any finding refers", on the labelled images that set the thresholds."""

    diseased: _Count
    healthy: _Count
    sensitivity: _Share
    specificity: _Share


class Manifest(_Record, frozen=True):
    """Everything about a pack except its tensors and pictures."""

    format: Literal[2]
    name: Name
    version: Version
    notes: str
    min_fundus_px: _Count
    not_screened: Annotated[tuple[Text, ...], Meta(min_length=1)]
    models: tuple[Model, ...]
    validation: Validation | None
    golden: Annotated[tuple[Golden, ...], Meta(min_length=2)]
    files: dict[_FileName, Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]]

    def __post_init__(self) -> None:
        require_distinct("model", (model.name for model in self.models))
        require_distinct("finding", self.findings)
        gates = [model for model in self.models if model.role == "quality"]
        if len(gates) != 1 or tuple(o.name for o in gates[0].outputs) not in GATE_OUTPUTS:
            raise ValueError(f"a pack needs one quality model, with outputs among {GATE_OUTPUTS}")
        if not self.detectors:
            raise ValueError("a pack needs at least one detector")
        needed = {case.file for case in self.golden} | {model.weights for model in self.models}
        needed |= {graph.file for model in self.models for graph in model.graphs}
        if unlisted := needed - self.files.keys():
            raise ValueError(f"`files` has no hash for {sorted(unlisted)}")
        for model in self.models:
            self._check_golden(model)

    @property
    def gate(self) -> Model:
        """The quality model."""
        return next(model for model in self.models if model.role == "quality")

    @property
    def detectors(self) -> list[Model]:
        """The models whose outputs are findings."""
        return [model for model in self.models if model.role == "detector"]

    @property
    def findings(self) -> list[str]:
        """The name of every finding, in order."""
        return [output.name for model in self.detectors for output in model.outputs]

    @property
    def rules(self) -> Rules:
        """The part of the manifest that decisions depend on."""
        outputs = {model.name: model.outputs for model in self.models}
        return Rules(outputs, self.gate.name, self.min_fundus_px)

    @property
    def side(self) -> int:
        """How many pixels across a fundus are worth decoding."""
        return max(self.min_fundus_px, *(model.preprocess.side for model in self.models))

    def _check_golden(self, model: Model) -> None:
        rows = [case.logits.get(model.name, ()) for case in self.golden]
        if any(len(row) != len(model.outputs) for row in rows):
            raise ValueError(f"every golden case needs {len(model.outputs)} {model.name} logits")
        spread = np.ptp(saturate(rows), axis=0).max()
        if any(2 * graph.tolerance >= spread for graph in model.graphs):
            raise ValueError(f"{model.name}: a constant output would pass the golden check")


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
