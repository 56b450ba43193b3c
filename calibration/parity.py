"""The parity gate: judge logits against those of the networks that they should reproduce."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from eyedge.calibration.comparison import DECISION, Comparison, Estimate, Flip, Row
from eyedge.calibration.journal import Table
from eyedge.calibration.margins import FEWEST_IMAGES, FEWEST_PER_CLASS, MARGINS, Margins
from eyedge.calibration.photographs import Photographs
from eyedge.evaluation import bootstrap, statistics
from eyedge.evaluation.labels import any_disease
from eyedge.evaluation.statistics import Array, Measure
from eyedge.pack import Precision
from eyedge.pack.model import Output
from eyedge.pack.rules import Rules
from eyedge.screening.decision import judge

Tables = Mapping[str, Table]
"""Logits by model name."""

# Some eye always lies at a threshold, where any rounding may flip it. When two of n are lost the
# interval reaches about 5/n, so a finer margin would be decided by chance.
_EYES_IN_FINEST_MARGIN, _WIDEST_MARGIN = 5.5, 0.5
_CHANCE = 0.5


@dataclass(frozen=True)
class Gate:
    """The photographs, every model's reference logits on them, and the margins.

    `only` limits the findings that are judged one by one. `expected_auc` is what the reference is
    known to reach, which exposes preprocessing that is wrong for it and its graphs alike.
    """

    rules: Rules
    photographs: Photographs
    reference: Tables
    margins: Mapping[Precision, Margins] = field(default_factory=MARGINS.copy)
    only: Collection[str] | None = None
    expected_auc: Mapping[str, float] = field(default_factory=dict)

    def labels(self, model: str | None = None) -> dict[str, Array]:
        """The labels that the photographs have for a detector's findings, or for everyone's."""
        return self.photographs.labelled.labels(
            output.name
            for name, outputs in self.rules.outputs.items()
            for output in outputs
            if name not in (self.rules.gate, *self.rules.phenotypes) and model in (None, name)
        )

    def compare(
        self, subject: str, precision: Precision, runtime: str, got: Tables, detail: bool = True
    ) -> Comparison:
        """Judge each output of the models in `got`, and the decision with the rest at reference.

        Without `detail` only the decision is judged.
        """
        result = Comparison(
            subject=subject,
            precision=precision,
            runtime=runtime,
            images=len(self.photographs),
            passed=False,
            failures=list(self._unusable(got)),
        )
        if result.failures:
            return result
        margins = self.margins[precision]
        for model, table in got.items() if detail else ():
            for index, output in enumerate(self.rules.outputs[model]):
                if model == self.rules.gate or self.only is None or output.name in self.only:
                    self._judge_output(result, model, output, index, table, margins)
            if model in self.rules.phenotypes:
                result.rows.append(self._class_row(model, table, margins))
        result.rows.append(self._decision_row(got, margins))
        result.failures += [line for row in result.rows for line in _beyond(row, margins)]
        result.passed = not result.failures
        return result

    def _unusable(self, got: Tables) -> Iterator[str]:
        if (images := len(self.photographs)) < FEWEST_IMAGES:
            yield f"{images} photographs are too few: parity needs {FEWEST_IMAGES}"
            return
        for model, table in got.items():
            for whose, logits in (("the reference's ", self.reference[model]), ("", table)):
                if logits.shape != (images, len(self.rules.outputs[model])):
                    yield f"{whose}logits are shaped {logits.shape} for {images} photographs"
                    continue
                for output, column in zip(self.rules.outputs[model], logits.T, strict=True):
                    if not np.isfinite(column).all():
                        yield f"{whose}{output.name} is not finite"
                    elif np.ptp(column) == 0:
                        yield f"{whose}{output.name} is the same for every image"

    def _judge_output(
        self,
        result: Comparison,
        model: str,
        output: Output,
        index: int,
        table: Table,
        margins: Margins,
    ) -> None:
        wanted, got = self.reference[model][:, index], table[:, index]
        before, after = output.probability(wanted), output.probability(got)
        was, now = before >= output.threshold, after >= output.threshold
        labels, files = self.labels(model).get(output.name), self.photographs.labelled.files
        is_gate = model == self.rules.gate
        flips = [
            Flip(str(files[n]), f"{before[n]:.3f}", f"{after[n]:.3f}", bool(was[n]) != is_gate)
            for n in np.flatnonzero(was != now)
        ]
        row = self._row(output.name, was, now, labels, flips, margins)
        change = np.abs(after - before)
        row.largest_change, row.mean_change = float(change.max()), float(change.mean())
        result.rows.append(row)
        result.probabilities[output.name] = before.tolist(), after.tolist()
        if is_gate or model in self.rules.phenotypes:
            return
        if min(row.positives, row.negatives) < FEWEST_PER_CLASS:
            if model in self.rules.refiners:  # its own threshold decides nothing
                return
            by = "label" if row.labelled else "the reference"
            result.failures.append(
                f"{row.name} has {row.positives} positives and {row.negatives} negatives by {by}: "
                f"parity needs {FEWEST_PER_CLASS} of each"
            )
        elif labels is not None:
            measures = statistics.auc(wanted, labels), statistics.auc(got, labels)
            row.auc = self._estimate(*measures, margins.auc_bound)
            result.failures += self._doubts(output.name, row.auc.reference, measures[0])

    def _doubts(self, name: str, auc: float, measure: Measure) -> Iterator[str]:
        """Signs that the reference itself is not the model that was trained."""
        advice = "check the class order and the preprocessing"
        if auc <= _CHANCE:
            yield f"the reference's AUC for {name} is {auc:.3f}, no better than chance: {advice}"
        elif (expected := self.expected_auc.get(name)) is not None:
            _, high = bootstrap.interval(measure, self.photographs.labelled.patients)
            if high < expected:
                yield f"the reference's AUC for {name} is {auc:.3f}, not {expected}: {advice}"

    def _decision_row(self, got: Tables, margins: Margins) -> Row:
        before, after = self._decisions(self.reference), self._decisions({**self.reference, **got})
        files, labels = self.photographs.labelled.files, self.labels()
        flips = [
            Flip(str(files[n]), str(before[n]), str(after[n]), bool(after[n] == "no_referral"))
            for n in np.flatnonzero(before != after)
        ]
        diseased = any_disease(labels) if labels else None
        was, now = before != "no_referral", after != "no_referral"
        return self._row(DECISION, was, now, diseased, flips, margins)

    def _class_row(self, model: str, table: Table, margins: Margins) -> Row:
        names, files = [o.name for o in self.rules.outputs[model]], self.photographs.labelled.files
        before, after = self.reference[model].argmax(axis=1), table.argmax(axis=1)
        flips = [
            Flip(str(files[n]), names[before[n]], names[after[n]], False)
            for n in np.flatnonzero(before != after)
        ]
        return self._row(f"{model} class", before > 0, after > 0, None, flips, margins)

    def _decisions(self, tables: Tables) -> NDArray[np.str_]:
        return np.array(
            [
                judge(
                    self.rules, {model: table[n] for model, table in tables.items()}, size
                ).decision
                for n, size in enumerate(self.photographs.diameters)
            ]
        )

    def _row(
        self,
        name: str,
        was: NDArray[np.bool_],
        now: NDArray[np.bool_],
        labels: Array | None,
        flips: list[Flip],
        margins: Margins,
    ) -> Row:
        sick, well = (was, ~was) if labels is None else (labels == 1, labels == 0)
        row = Row(
            name=name,
            labelled=labels is not None,
            positives=int(sick.sum()),
            negatives=int(well.sum()),
            unchanged=1 - len(flips) / len(was),
            flips=flips,
        )
        if row.labelled and min(row.positives, row.negatives) >= FEWEST_PER_CLASS:
            row.sensitivity, row.specificity = (
                self._estimate(
                    statistics.share(was == right, among),
                    statistics.share(now == right, among),
                    max(margin, min(_EYES_IN_FINEST_MARGIN / int(among.sum()), _WIDEST_MARGIN)),
                )
                for right, among, margin in (
                    (True, sick, margins.sensitivity_bound),
                    (False, well, margins.specificity_bound),
                )
            )
        return row

    def _estimate(self, before: Measure, after: Measure, margin: float) -> Estimate:
        change = statistics.difference(after, before)
        observed = (statistics.observed(each, len(self.photographs)) for each in (before, change))
        bounds = bootstrap.interval(change, self.photographs.labelled.patients)
        return Estimate(next(observed), next(observed), *bounds, margin)


def _beyond(row: Row, margins: Margins) -> Iterator[str]:
    """Each way in which a row is outside the margins."""
    if row.unchanged < margins.decisions_unchanged:
        yield (
            f"{row.name} is unchanged on {row.unchanged:.1%} of images "
            f"(margin {margins.decisions_unchanged:.1%})"
        )
    for what, value, margin in (
        ("probability moved by up to", row.largest_change, margins.largest_change),
        ("probability moved on average by", row.mean_change, margins.mean_change),
        ("AUC fell by", -row.auc.change if row.auc else None, margins.auc_loss),
    ):
        if value is not None and value > margin:
            yield f"{row.name} {what} {value:.4f} (margin {margin})"
    for what in ("auc", "sensitivity", "specificity"):
        if (estimate := getattr(row, what)) and not estimate.low >= -estimate.margin:
            yield (
                f"{row.name} {what.replace('auc', 'AUC')} may have fallen by {-estimate.low:.3f} "
                f"(margin {estimate.margin:.3f})"
            )
