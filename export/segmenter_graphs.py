"""A segmenter's graph at each precision, and the test of whether each keeps its masks."""

import functools
import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from eyedge.calibration import editing as edit
from eyedge.calibration.activations import largest_magnitudes
from eyedge.calibration.fp16 import round_every_result, to_fp16, too_wide
from eyedge.calibration.int8 import Quantiser
from eyedge.calibration.photographs import progress
from eyedge.calibration.scoring import runtime_for
from eyedge.calibration.store import Store
from eyedge.errors import ParityError
from eyedge.evaluation.masks import dice
from eyedge.evaluation.statistics import Array
from eyedge.export.segmenter_recipe import SegmenterRecipe
from eyedge.oct.feed import Feed, Forward, Grey, Tensor
from eyedge.oct.legend import Label, Mask, merged, tissue_changed
from eyedge.pack import Precision, Target
from eyedge.pack.model import TARGETS, MaskGraph, Overlap

NAME = "segmenter"
_MOST_CHANGED: dict[Precision, float] = {"fp32": 0.002, "fp16": 0.01, "int8": 0.05}  # of tissue
_LEAST_TOLERANCE: dict[Precision, float] = {"fp32": 0.02, "fp16": 0.05, "int8": 0.12}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Variant:
    file: str
    precision: Precision
    targets: tuple[Target, ...]
    model: ir.Model
    narrow: Sequence[str]


def variants(
    fp32: ir.Model,
    recipe: SegmenterRecipe,
    store: Store,
    feed: Feed,
    calibration: Sequence[Grey],
    passed: dict[str, MaskGraph],
) -> Iterator[Variant]:
    """For INT8, ever more cautious ones until one is among those that have `passed`."""

    def inputs() -> Iterator[Tensor]:
        return itertools.chain.from_iterable(map(feed.inputs, calibration))

    wanted, layers = recipe.segmenter, list(map(edit.name_of, edit.layers(fp32.graph)))
    yield Variant(f"{NAME}.fp32.onnx", "fp32", TARGETS, fp32.clone(), layers)
    half, wide = f"{NAME}.fp16.onnx", set()
    if "fp16" in wanted.precisions:
        wide = too_wide(fp32, largest_magnitudes(fp32, store, itertools.islice(inputs(), 8)))
        narrow = [layer for layer in layers if layer not in wide]
        yield Variant(half, "fp16", TARGETS, to_fp16(fp32, wide), narrow)
    if "int8" not in wanted.precisions:
        return
    quantiser = Quantiser(fp32, store, None, inputs)
    for target in TARGETS:
        file, eligible = f"{NAME}.int8-{target}.onnx", quantiser.candidates(target)
        # The outermost layers work at the finest scale, where boundaries are placed.
        for spared, method in itertools.product((0, 1, len(eligible) // 4), wanted.ranges):
            if file not in passed:
                chosen = eligible[spared : len(eligible) - spared]
                model = quantiser.quantise(chosen, target, method)
                model = to_fp16(model, wide) if target == "tensorrt" and half in passed else model
                yield Variant(file, "int8", (target,), model, chosen)


@dataclass(frozen=True)
class Judge:
    """`masks` are the source's for the `scans`, and `answers` for the `golden` ones."""

    feed: Feed
    classes: Sequence[Label]
    scans: Sequence[Grey]
    truths: Sequence[Mask]
    masks: Sequence[Mask]
    golden: dict[str, Grey]
    answers: Sequence[Mask]
    most_lost: float

    def passed(self, variant: Variant, layers: Sequence[str], store: Store) -> MaskGraph:
        """Raise ParityError unless it keeps the masks, and a device could tell if it did not."""
        precision = variant.precision
        model = round_every_result(variant.model) if precision == "fp16" else variant.model.clone()
        runtime = runtime_for(precision, variant.targets)
        forward: Forward = runtime.load(store.save(model, "trial.onnx").path)
        found = [self.feed.segment(forward, scan) for scan in progress(self.scans, variant.file)]
        changed = float(np.mean(list(map(tissue_changed, self.masks, found))))
        if not changed <= _MOST_CHANGED[precision]:
            raise ParityError(
                f"{changed:.1%} of the tissue changed class (margin {_MOST_CHANGED[precision]:.1%})"
                if any(mask.any() for mask in self.masks)
                else "it finds no tissue in the parity scans"
            )
        lost = float(np.nanmax(self._source_dice - self._dice(found))) if self.truths else None
        if lost is not None and lost > self.most_lost:
            raise ParityError(f"a class's Dice fell by {lost:.4f} (margin {self.most_lost})")
        own = [self.feed.segment(forward, scan) for scan in self.golden.values()]
        tolerance = max(
            _LEAST_TOLERANCE[precision], 2 * max(map(tissue_changed, self.answers, own))
        )
        constants = (
            max(tissue_changed(answer, np.full_like(answer, number)) for answer in self.answers)
            for number in range(len(self.classes))
        )
        if not tolerance < min(0.5, *constants):
            raise ParityError("the golden cases cannot tell it from a constant output")
        _log.info(
            "  pass %s on %s: %.1f%% of tissue changed", variant.file, runtime.name, 100 * changed
        )
        wider = tuple(layer for layer in layers if layer not in variant.narrow)
        overlap = Overlap(len(found), 1 - changed, lost)
        return MaskGraph(precision, variant.targets, variant.file, tolerance, wider, overlap)

    @functools.cached_property
    def _source_dice(self) -> Array:
        return self._dice(self.masks)

    def _dice(self, masks: Sequence[Mask]) -> Array:
        pairs = zip(self.truths, masks, strict=True)
        table = np.array([dice(t, merged(m, self.classes), len(self.classes)) for t, m in pairs])
        counts = np.isfinite(table).sum(axis=0)
        return np.asarray(np.nansum(table, axis=0) / np.where(counts, counts, np.nan))[1:]
