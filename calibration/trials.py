"""Measure how far a variant strays from FP32, on calibration images that did not set its ranges."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from eyedge.calibration.activations import Tensor
from eyedge.calibration.journal import Journal, Table
from eyedge.calibration.scoring import ONNXRUNTIME, Runtime
from eyedge.calibration.store import Store


class Trials:
    """`inputs` are keyed by whatever identifies each to the journal."""

    def __init__(
        self, fp32: ir.Model, store: Store, journal: Journal, inputs: Mapping[str, Tensor]
    ) -> None:
        self._store, self._journal, self._inputs = store, journal, inputs
        self._wanted = self._logits(fp32, ONNXRUNTIME, None)
        self._variances = self._wanted.var(axis=0) + 1e-12

    def errors(self, model: ir.Model, runtime: Runtime, images: int | None = None) -> Table:
        """The variant's logits less FP32's, on the first `images` or on all."""
        return self._logits(model, runtime, images) - self._wanted[:images]

    def noise(self, errors: Table) -> float:
        """The errors' deviation as a share of the logits' own. Their mean can be corrected."""
        noise = np.sqrt(np.mean(errors.var(axis=0) / self._variances))
        return float(np.nan_to_num(noise, nan=np.inf))

    def _logits(self, model: ir.Model, runtime: Runtime, images: int | None) -> Table:
        saved = self._store.save(model, "trial.onnx")
        infer, names = runtime.lazily(saved.path), list(self._inputs)[:images]
        return self._journal.table(
            "Trying a variant",
            (saved.digest, runtime.name),
            names,
            lambda row: infer(self._inputs[names[row]])[0],
        )
