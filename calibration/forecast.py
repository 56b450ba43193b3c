"""Predict from a few calibration images whether a variant's errors would pass the gate.

The errors are dealt at random to the parity images' reference logits. So the search never runs a
variant on the parity images, and the gate that follows it is still a fair test.
"""

import numpy as np

from eyedge.calibration.journal import Table
from eyedge.calibration.parity import Gate
from eyedge.evaluation import statistics
from eyedge.pack import Precision

_DEALS = 100
_MOST_IMAGES = 2000
# A variant that spent a whole margin would fail on every other new set of images.
_SPENT = 0.5
_DEALS_WITHIN_AUC = 0.9


class Forecast:
    """The prospects of one model's variants at one precision."""

    def __init__(self, gate: Gate, model: str, precision: Precision) -> None:
        rows = np.random.default_rng(0).permutation(len(gate.photographs))[:_MOST_IMAGES]
        self._margins, self._outputs = gate.margins[precision], gate.rules.outputs[model]
        self._wanted = gate.reference[model][rows]
        self._cuts = np.array([output.cut for output in self._outputs])
        labels = gate.labels(model)
        self._labels = {
            index: labels[output.name][rows]
            for index, output in enumerate(self._outputs)
            if output.name in labels
        }
        # An eye that another detector refers stays referred. The detectors share the margin.
        others = [name for name in gate.rules.detectors if name != model]
        self._sharers = 1 + len(others)
        self._undecided = np.ones(len(rows), bool)
        for name in others:
            cuts = [output.cut for output in gate.rules.outputs[name]]
            self._undecided &= (gate.reference[name][rows] < cuts).all(axis=1)

    def passes(self, errors: Table) -> bool:
        """Whether logits that err like this would keep well within the margins."""
        if not np.isfinite(errors).all():
            return False
        margins, wanted = self._margins, self._wanted
        deals = np.random.default_rng(0).integers(len(errors), size=(_DEALS, len(wanted)))
        got = wanted + errors[deals]
        was, now = wanted >= self._cuts, got >= self._cuts
        referrals = np.mean((was.any(axis=-1) != now.any(axis=-1)) & self._undecided)
        flips = max(np.mean(was != now, axis=(0, 1)).max(), referrals * self._sharers)
        change = max(
            np.abs(output.probability(got[..., n]) - output.probability(wanted[:, n])).mean()
            for n, output in enumerate(self._outputs)
        )
        if (
            flips > _SPENT * (1 - margins.decisions_unchanged)
            or change > _SPENT * margins.mean_change
        ):
            return False
        losses = self._aucs(wanted) - np.array([self._aucs(deal) for deal in got])
        return bool(np.mean(~(losses > margins.auc_loss).any(axis=1)) >= _DEALS_WITHIN_AUC)

    def _aucs(self, logits: Table) -> statistics.Array:
        measures = (statistics.auc(logits[:, n], labels) for n, labels in self._labels.items())
        return np.array([statistics.observed(measure, len(logits)) for measure in measures])
