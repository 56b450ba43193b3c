"""How well some cases were screened, alone or beside another pack's screening of the same ones."""

from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from eyedge.evaluation import binomial, statistics
from eyedge.evaluation.bootstrap import Bootstrap, Estimate
from eyedge.evaluation.cases import Cases
from eyedge.evaluation.statistics import Measure


class Protocol(msgspec.Struct, frozen=True):
    """What a study fixes beforehand. The defaults are those of the published five-CNN study."""

    prevalence: float = 0.078
    sensitivity: float = 0.75
    specificity: float = 0.775
    margin: float = 0.05
    auc_margin: float = 0.02


class Accuracy(msgspec.Struct, kw_only=True):
    """One finding's figures. One that needs a class with no cases is None."""

    positives: int
    negatives: int
    ungradable: int
    auc: Estimate | None
    sensitivity: Estimate | None
    specificity: Estimate | None
    ppv: Estimate | None
    npv: Estimate | None
    brier: Estimate | None
    calibration_error: Estimate | None
    sensitivity_test: binomial.Test
    specificity_test: binomial.Test


class Difference(msgspec.Struct):
    """This pack's figure less the other's. `p` is McNemar's, and None for an AUC."""

    estimate: Estimate
    margin: float
    p: float | None
    verdict: str = ""

    def conclude(self) -> None:
        """Fill in `verdict`, once the estimate has its interval."""
        low, high = self.estimate.low, self.estimate.high
        if low > -self.margin:
            self.verdict = "superior" if low > 0 else "non-inferior"
        else:
            self.verdict = "inferior" if high < -self.margin else "inconclusive"


class _Rate(NamedTuple):
    """Sensitivity or specificity."""

    right: NDArray[np.bool_]
    among: NDArray[np.bool_]
    patients: int

    @property
    def measure(self) -> Measure:
        return statistics.share(self.right, self.among)

    def test(self, goal: float) -> binomial.Test:
        return binomial.above(int(self.right[self.among].sum()), int(self.among.sum()), goal)


def accuracy(cases: Cases, finding: str, protocol: Protocol, bootstrap: Bootstrap) -> Accuracy:
    """Its intervals are filled in when `bootstrap` ends."""
    labels, probabilities = cases.labels[finding], cases.probabilities[finding]
    caught, cleared = _rates(cases, finding)
    fewest = min(caught.patients, cleared.patients)
    sensitivity, specificity = (statistics.remembered(r.measure) for r in (caught, cleared))
    ppv = statistics.predictive_value(sensitivity, specificity, protocol.prevalence)
    npv = statistics.predictive_value(specificity, sensitivity, 1 - protocol.prevalence)

    def estimate(measure: Measure, patients: int = 0) -> Estimate | None:
        return bootstrap.estimate(measure, cases.owners, patients)

    return Accuracy(
        positives=int(caught.among.sum()),
        negatives=int(cleared.among.sum()),
        ungradable=int(np.sum(~cases.gradable & ~np.isnan(labels))),
        auc=estimate(statistics.auc(cases.margins[finding], labels), fewest),
        sensitivity=estimate(sensitivity, caught.patients),
        specificity=estimate(specificity, cleared.patients),
        ppv=estimate(ppv, fewest),
        npv=estimate(npv, fewest),
        brier=estimate(statistics.brier(probabilities, labels)),
        calibration_error=estimate(statistics.calibration_error(probabilities, labels)),
        sensitivity_test=caught.test(protocol.sensitivity),
        specificity_test=cleared.test(protocol.specificity),
    )


def differences(
    own: Cases, other: Cases, finding: str, protocol: Protocol, bootstrap: Bootstrap
) -> dict[str, Difference]:
    """Paired differences on the same cases, with the same labels, by the name of the measure."""
    found = {}

    def add(name: str, pair: list[Measure], patients: int, margin: float, p: float | None) -> None:
        if estimate := bootstrap.estimate(statistics.difference(*pair), own.owners, patients, -1):
            found[name] = Difference(estimate, margin, p)

    ours, theirs = _rates(own, finding), _rates(other, finding)
    areas = [statistics.auc(each.margins[finding], own.labels[finding]) for each in (own, other)]
    add("auc", areas, min(rate.patients for rate in ours), protocol.auc_margin, None)
    for name, one, two in zip(("sensitivity", "specificity"), ours, theirs, strict=True):
        alone = (int(np.sum(a.right & ~b.right & a.among)) for a, b in ((one, two), (two, one)))
        p = binomial.mcnemar(*alone)
        add(name, [one.measure, two.measure], one.patients, protocol.margin, p)
    return found


def _rates(cases: Cases, finding: str) -> list[_Rate]:
    referred, labels = cases.referred(finding), cases.labels[finding]
    return [
        _Rate(referred == label, labels == label, len(np.unique(cases.owners[labels == label])))
        for label in (1, 0)
    ]
