"""The schema of `manifest.json`. Every field is required; docs/pack-format.md explains each."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from eyedge.imaging import Subject
from eyedge.pack.model import (
    GATE_OUTPUTS,
    Count,
    FileName,
    Model,
    Name,
    Net,
    Record,
    Segmenter,
    Share,
    Text,
    Version,
    require_distinct,
    saturate,
)
from eyedge.pack.rules import Rules

FORMAT = 3
FILE_NAME = "manifest.json"
Modality = Literal["fundus", "oct"]


class Golden(Record, frozen=True):
    """A picture, the logits of each source network with that `view`, and a segmenter's `mask`."""

    file: FileName
    view: Subject
    logits: dict[Name, tuple[float, ...]]
    mask: FileName | None


class Validation(Record, frozen=True):
    """The rule "any finding refers", on the labelled images that set the thresholds."""

    diseased: Count
    healthy: Count
    sensitivity: Share
    specificity: Share


class Manifest(Record, frozen=True):
    """Everything about a pack except its tensors and pictures. With a segmenter, it is for OCT."""

    format: Literal[3]
    name: Name
    version: Version
    notes: str
    min_fundus_px: Count
    not_screened: Annotated[tuple[Text, ...], Meta(min_length=1)]
    models: tuple[Model, ...]
    segmenter: Segmenter | None
    validation: Validation | None
    golden: Annotated[tuple[Golden, ...], Meta(min_length=2)]
    files: dict[FileName, Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]]

    def __post_init__(self) -> None:
        require_distinct("model", (net.name for net in self.nets))
        require_distinct("finding", self.findings)
        if any((model.view == "circle") != bool(self.segmenter) for model in self.models):
            raise ValueError("the models of an OCT pack see circle scans, and no others do")
        if self.segmenter is None:
            self._check_fundus()
        elif not all(case.mask for case in self.golden):
            raise ValueError("every golden case of an OCT pack needs a mask")
        if unlisted := files_of(self.nets, self.golden) - self.files.keys():
            raise ValueError(f"`files` has no hash for {sorted(unlisted)}")
        for model in self.models:
            self._check_golden(model)

    @property
    def modality(self) -> Modality:
        return "oct" if self.segmenter else "fundus"

    @property
    def nets(self) -> list[Net[Any]]:
        """Every network."""
        return [*self.models, *filter(None, [self.segmenter])]

    @property
    def gate(self) -> Model:
        """The quality model of a fundus pack."""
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
        return Rules(
            {model.name: model.outputs for model in self.models},
            None if self.segmenter else self.gate.name,
            self.min_fundus_px,
            {model.name: model.refines for model in self.models if model.refines},
            {model.name for model in self.models if model.role == "phenotype"},
        )

    @property
    def side(self) -> int:
        """How many pixels across a fundus are worth decoding."""
        return max([self.min_fundus_px, *(model.side for model in self.models)])

    def _check_fundus(self) -> None:
        gates = [model for model in self.models if model.role == "quality"]
        if len(gates) != 1 or tuple(o.name for o in gates[0].outputs) not in GATE_OUTPUTS:
            raise ValueError(f"a pack needs one quality model, with outputs among {GATE_OUTPUTS}")
        if not self.detectors:
            raise ValueError("a pack needs at least one detector")
        refined = [model.outputs[0].name for model in self.models if model.refines]
        require_distinct("refined finding", refined)
        whole = {
            o.name for model in self.detectors if model.view == "fundus" for o in model.outputs
        }
        if unknown := set(refined) - whole:
            raise ValueError(f"no detector of the whole fundus has {min(unknown)}, to be refined")
        if unknown := {model.when for model in self.models if model.when} - set(self.findings):
            raise ValueError(f"`when` names {min(unknown)}, and the findings are {self.findings}")

    def _check_golden(self, model: Model) -> None:
        rows = [case.logits.get(model.name, ()) for case in self.golden if case.view == model.view]
        if not rows or any(len(row) != len(model.outputs) for row in rows):
            raise ValueError(f"every golden case needs {len(model.outputs)} {model.name} logits")
        spread = np.ptp(saturate(rows), axis=0).max()
        if any(2 * graph.tolerance >= spread for graph in model.graphs):
            raise ValueError(f"{model.name}: a constant output would pass the golden check")


def files_of(nets: Iterable[Net[Any]], golden: Iterable[Golden]) -> set[str]:
    """The name of every file that those networks and cases need."""
    pictures = {file for case in golden for file in (case.file, case.mask) if file}
    return pictures.union(*(net.files for net in nets))
