"""The evaluation report's plots, each as a data URL."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from eyedge.evaluation.accuracy import Protocol
from eyedge.evaluation.cases import REFERRAL, Cases
from eyedge.evaluation.page import BLUE, GREY, RED, plotted
from eyedge.evaluation.statistics import bin_of

_POINTS = 2000  # of a ROC curve


def curves(cases: Cases, finding: str, protocol: Protocol) -> str:
    """The ROC curve, beside the reliability diagram."""
    figure = Figure((9, 3.9))
    roc, reliability = (figure.add_axes((left, 0.13, 0.38, 0.83)) for left in (0.08, 0.59))
    _roc(roc, cases, finding, "All images", BLUE)
    if 0 < cases.gradable.sum() < len(cases):
        _roc(roc, cases.only_gradable(), finding, "Gradable only", RED)
    if finding == REFERRAL:
        corner = ([0, 1 - protocol.specificity], protocol.sensitivity, 1)
        roc.fill_between(*corner, color="#146c2e", alpha=0.12, linewidth=0, label="Goal")
    roc.set(xlabel="1 - specificity (dot: the operating point)", ylabel="Sensitivity")
    roc.legend(loc="lower right")
    _reliability(reliability, cases, finding)
    for axes in (roc, reliability):
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=":")
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return plotted(figure)


def _roc(axes: Axes, cases: Cases, finding: str, title: str, colour: str) -> None:
    margins, labels = cases.margins[finding], cases.labels[finding]
    cuts = np.unique(margins)
    cuts = cuts[:: max(1, len(cuts) // _POINTS)]
    rates, point = [], []
    for label in (0, 1):
        own = np.sort(margins[labels == label])
        rates.append(np.append(1 - np.searchsorted(own, cuts) / max(1, len(own)), 0))
        point.append(cases.referred(finding)[labels == label].sum() / max(1, len(own)))
    axes.plot(*rates, color=colour, label=title)
    axes.plot(*point, "o", color=colour)


def _reliability(axes: Axes, cases: Cases, finding: str) -> None:
    probabilities, labels = cases.probabilities[finding], cases.labels[finding]
    known = ~np.isnan(probabilities - labels)
    _, bins, sizes = np.unique(
        bin_of(probabilities[known]), return_inverse=True, return_counts=True
    )
    said, true = (np.bincount(bins, values[known]) / sizes for values in (probabilities, labels))
    axes.plot(said, true, "o-", color=BLUE)
    for x, y, size in zip(said, true, sizes, strict=True):
        axes.annotate(
            str(size), (x, y), (4, -11 if y > 0.9 else 5), textcoords="offset points", size=8
        )
    axes.set(xlabel="Probability (numbers: images in each bin)", ylabel="Share with the finding")
