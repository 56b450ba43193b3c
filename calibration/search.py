"""Propose the variants that leave the fewest layers wider and should still keep parity."""

import bisect
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from eyedge.calibration import editing as edit
from eyedge.calibration.forecast import Forecast
from eyedge.calibration.fp16 import round_every_result, to_fp16
from eyedge.calibration.int8 import Quantiser, shift_logits
from eyedge.calibration.journal import Table
from eyedge.calibration.photographs import progress
from eyedge.calibration.ranges import Method
from eyedge.calibration.scoring import SIMULATION, runtime_for
from eyedge.calibration.trials import Trials
from eyedge.pack import Target

_FEWEST_IN_INT8 = 0.1  # of the eligible layers
_IMAGES_PER_LAYER = 10
_CAUTIONS = (1, 1.3, 1.8)  # the factors on a variant's errors at each attempt on the gate

_log = logging.getLogger(__name__)


class Proposal(NamedTuple):
    """A graph, the layers that it has in INT8, and what the report should say of it."""

    model: ir.Model
    layers: list[str]
    notes: list[str]


def fp32_nodes(
    model: ir.Model, overflowing: set[str], trials: Trials, forecast: Forecast
) -> Iterator[set[str]]:
    """Yield ever larger sets of nodes for an FP16 graph to hold in FP32.

    They grow from the input, where rounding is nearest to a fundus's faint contrast, to half of
    the layers.
    """
    nodes = list(map(edit.name_of, model.graph))
    starts = [index for index, node in enumerate(model.graph) if edit.is_layer(node)]
    half = len(starts) // 2
    for leading in sorted({0, half, *(2**power for power in range(half.bit_length()))}):
        wide = overflowing.union(nodes[: leading and starts[leading]])
        if leading == half or forecast.passes(
            trials.errors(round_every_result(to_fp16(model, wide)), SIMULATION)
        ):
            yield wide


class Int8Search:
    """`sensitivity` has the noise that each layer causes when alone in INT8, if that was needed."""

    def __init__(self, quantiser: Quantiser, trials: Trials, methods: Sequence[Method]) -> None:
        self._quantiser, self._trials = quantiser, trials
        self._errors = functools.cache(self._measure)
        self.sensitivity: dict[str, float] = {}
        layers = tuple(quantiser.candidates("cpu"))
        self._noises = {m: trials.noise(self._errors(layers, "cpu", m)) for m in methods}
        self._method = min(methods, key=self._noises.__getitem__)

    def proposals(self, target: Target, forecast: Forecast) -> Iterator[Proposal]:
        """Yield variants for the gate, each with more layers in float than the one before."""
        layers = self._quantiser.candidates(target)  # once sorted, the most sensitive are last
        most = len(layers) - max(round(_FEWEST_IN_INT8 * len(layers)), 1)

        def promising(caution: float, floats: int) -> bool:
            errors = self._errors(tuple(layers[: len(layers) - floats]), target, self._method)
            return forecast.passes(caution * (errors - errors.mean(axis=0)))

        def fewest_floats(caution: float, least: int) -> int:
            test = functools.partial(promising, caution)
            return bisect.bisect_left(range(most), True, lo=max(least, min(most, 1)), key=test)

        floats = 0
        for caution in _CAUTIONS:
            if floats > most:
                return
            if floats or not promising(caution, 0):
                layers.sort(key=self._ranking().__getitem__)
                if (floats := fewest_floats(caution, least := floats)) == most:
                    self._look_closer(layers[: len(layers) // 2], target)
                    layers.sort(key=self.sensitivity.__getitem__)
                    floats = fewest_floats(caution, least)
            yield self._proposal(tuple(layers[: len(layers) - floats]), target)
            floats += 1

    def _proposal(self, layers: tuple[str, ...], target: Target) -> Proposal:
        model = self._quantiser.quantise(layers, target, self._method)
        errors = self._errors(layers, target, self._method)
        shift_logits(model, -errors.mean(axis=0, keepdims=True))
        tried = ", ".join(f"{name} {noise:.1%}" for name, noise in self._noises.items())
        note = (
            f"Ranges by {self._method}. The logits' error on calibration images is "
            f"{self._trials.noise(errors):.1%} of their spread. With every eligible layer in INT8 "
            f"on a CPU it is, by kind of range: {tried}."
        )
        return Proposal(model, list(layers), [note])

    def _ranking(self) -> dict[str, float]:
        """A quick one serves both targets. It is on TensorRT's coarser grid, but for a stem."""
        if not self.sensitivity:
            _log.info("  Full INT8 would miss parity, so each layer is being measured")
            shared = self._quantiser.candidates("tensorrt")
            for layer in progress(self._quantiser.candidates("cpu"), "Measuring each layer"):
                target: Target = "tensorrt" if layer in shared else "cpu"
                errors = self._measure((layer,), target, self._method, _IMAGES_PER_LAYER)
                self.sensitivity[layer] = self._trials.noise(errors)
        return self.sensitivity

    def _look_closer(self, layers: Sequence[str], target: Target) -> None:
        """When few layers can stay in INT8, the quick ranking is too rough to choose them."""
        for layer in progress(layers, "Measuring the best layers again"):
            errors = self._errors((layer,), target, self._method)
            self.sensitivity[layer] = self._trials.noise(errors)

    def _measure(
        self, layers: tuple[str, ...], target: Target, method: Method, images: int | None = None
    ) -> Table:
        model = self._quantiser.quantise(layers, target, method)
        return self._trials.errors(model, runtime_for("int8", [target]), images)
