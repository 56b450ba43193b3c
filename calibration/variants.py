"""From one FP32 graph to every precision of it that passes the parity gate."""

import functools
import itertools
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from eyedge.calibration import editing as edit
from eyedge.calibration.activations import Tensor, largest_magnitudes
from eyedge.calibration.comparison import Comparison
from eyedge.calibration.forecast import Forecast
from eyedge.calibration.fp16 import round_every_result, to_fp16, too_wide
from eyedge.calibration.int8 import Quantiser
from eyedge.calibration.journal import Journal, Table
from eyedge.calibration.parity import Gate
from eyedge.calibration.photographs import Photographs, progress
from eyedge.calibration.ranges import Method
from eyedge.calibration.scoring import ONNXRUNTIME, OPENVINO, Runtime, runtime_for, score
from eyedge.calibration.search import Int8Search, fp32_nodes
from eyedge.calibration.smoothing import smooth
from eyedge.calibration.store import Saved, Store, round_to_fp16
from eyedge.calibration.trials import Trials
from eyedge.imaging import Preprocess, Subject
from eyedge.pack import Precision, Target
from eyedge.pack.model import TARGETS

_HELD_OUT = 0.3  # of the calibration set tries variants, and the rest sets their ranges
_IMAGES_FOR_SMOOTHING = 64
_IMAGES_FOR_OVERFLOW = 32

_log = logging.getLogger(__name__)


class Plan(NamedTuple):
    """What to make of one model."""

    name: str
    view: Subject
    preprocess: Preprocess
    precisions: Sequence[Precision]
    ranges: Sequence[Method]
    weights_in_fp16: bool


class Variant(NamedTuple):
    """A graph in the scratch store, and what the gate made of it. `golden` is by runtime."""

    file: str
    precision: Precision
    targets: tuple[Target, ...]
    saved: Saved
    wider_layers: tuple[str, ...]
    logits: Table
    golden: Table
    comparison: Comparison


@dataclass
class Workshop:
    """Makes one model's variants. `tried` collects them, passed or not, in order."""

    plan: Plan
    gate: Gate
    calibration: Photographs
    golden: Sequence[Tensor]
    store: Store
    journal: Journal
    tried: list[Variant] = field(default_factory=list)
    sensitivity: dict[str, float] = field(default_factory=dict)
    layers: list[str] = field(init=False)

    def make(self, traced: Path) -> None:
        """Try FP32, and if that passes, each other precision of the plan."""
        fp32 = ir.load(traced)
        rows, plan = range(len(self.calibration)), self.plan
        held_out = rows[: round(_HELD_OUT * len(rows))]
        measured = rows[len(held_out) :]
        if "int8" in plan.precisions:
            inputs = self._inputs(measured[:_IMAGES_FOR_SMOOTHING], "Smoothing")
            fp32 = smooth(fp32, self.store, inputs)
        if plan.weights_in_fp16:
            round_to_fp16(fp32)
        self.layers = list(map(edit.name_of, edit.layers(fp32.graph)))
        passed = self._try("fp32", "fp32", TARGETS, fp32, self.layers, [])
        if not passed or set(plan.precisions) <= {"fp32"}:
            return

        fp32 = ir.load(self.tried[0].saved.path)
        names = [f"{self.calibration.digests[row]} {plan.preprocess}" for row in held_out]
        tensors = dict(zip(names, self._inputs(held_out, "Reading"), strict=True))
        trials = Trials(fp32, self.store, self.journal, tensors)
        wide = self._make_fp16(fp32, trials) if "fp16" in plan.precisions else None
        if "int8" in plan.precisions:
            read = functools.partial(self._inputs, measured, "Measuring activations")
            quantiser = Quantiser(fp32, self.store, plan.preprocess, read)
            self._make_int8(Int8Search(quantiser, trials, plan.ranges), wide)

    def _make_fp16(self, fp32: ir.Model, trials: Trials) -> set[str] | None:
        """Return the nodes that the graph which passed holds in FP32."""
        rows = range(len(self.calibration))[:_IMAGES_FOR_OVERFLOW]
        inputs = itertools.chain(self.golden, self._inputs(rows, "Looking for overflow"))
        peaks = largest_magnitudes(fp32, self.store, inputs)
        forecast = Forecast(self.gate, self.plan.name, "fp16")
        for wide in fp32_nodes(fp32, too_wide(fp32, peaks), trials, forecast):
            made = (value for node in fp32.graph if node.name not in wide for value in node.outputs)
            largest = max((peaks.get(edit.name_of(value), 0) for value in made), default=0)
            note = f"The largest activation in FP16 is {largest:.4g}."
            narrow = [layer for layer in self.layers if layer not in wide]
            if self._try("fp16", "fp16", TARGETS, to_fp16(fp32, wide), narrow, [note]):
                return wide
        return None

    def _make_int8(self, search: Int8Search, wide: set[str] | None) -> None:
        """With no FP16 graph that passed, TensorRT's float layers stay in FP32."""
        self.sensitivity, forecast = search.sensitivity, Forecast(self.gate, self.plan.name, "int8")
        for target in TARGETS:
            for model, layers, notes in search.proposals(target, forecast):
                graph = model if target == "cpu" or wide is None else to_fp16(model, wide)
                if self._try(f"int8-{target}", "int8", (target,), graph, layers, notes):
                    break

    def _try(
        self,
        label: str,
        precision: Precision,
        targets: tuple[Target, ...],
        model: ir.Model,
        narrow_layers: Sequence[str],
        notes: list[str],
    ) -> bool:
        file, runtime = f"{self.plan.name}.{label}.onnx", runtime_for(precision, targets)
        saved = run = self.store.save(model, file)
        if precision == "fp16":
            run = self.store.save(round_every_result(model), "rounded.onnx")
            runtime = Runtime("simulated fp16", runtime.load)
        infer, key = runtime.lazily(run.path), (run.digest, runtime.name)
        photographs = self.gate.photographs.seen_as(self.plan.view)
        logits = score(self.journal, file, key, infer, self.plan.preprocess, photographs)
        cases = [f"golden {row} {self.plan.preprocess}" for row in range(len(self.golden))]
        golden = self.journal.table(file, key, cases, lambda row: infer(self.golden[row])[0])[None]
        if runtime is OPENVINO:  # the other CPU back end rounds otherwise, and must serve it too
            other = ONNXRUNTIME.load(run.path)
            golden = np.stack([golden[0], [other(case)[0] for case in self.golden]])

        comparison = self.gate.compare(file, precision, runtime.name, {self.plan.name: logits})
        wider = tuple(layer for layer in self.layers if layer not in narrow_layers)
        count = f"{len(narrow_layers)} of {len(self.layers)} layers in {precision}"
        comparison.notes = [f"{count}.", *notes]
        if wider:
            comparison.notes.append(f"Wider: {', '.join(wider)}.")
        _log.info("  %s (%s)", comparison.verdict(), count)
        self.tried.append(
            Variant(file, precision, targets, saved, wider, logits, golden, comparison)
        )
        return comparison.passed

    def _inputs(self, rows: Sequence[int], doing: str) -> Iterable[Tensor]:
        seen = self.calibration.seen_as(self.plan.view)
        return (self.plan.preprocess(seen.crop(row)) for row in progress(rows, doing))
