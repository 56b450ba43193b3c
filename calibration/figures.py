"""The report's pictures, each as a data URL."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from eyedge.calibration.comparison import Comparison
from eyedge.evaluation.page import BLUE, GREY, RED, plotted

_MOST_LAYERS = 25


def agreement(comparison: Comparison, thresholds: Mapping[str, float]) -> str:
    """Each probability's change against the reference's value, and any AUC intervals beside it."""
    estimates = {row.name: row.auc for row in comparison.rows if row.auc}
    figure = Figure((10, 3.2))
    axes = figure.add_axes((0.09, 0.17, 0.42 if estimates else 0.88, 0.78))
    for name, columns in comparison.probabilities.items():
        before, after = np.array(columns)
        flipped = (before >= thresholds[name]) != (after >= thresholds[name])
        axes.plot(before, after - before, ".", color=BLUE, alpha=0.35, markersize=4)
        axes.plot(before[flipped], (after - before)[flipped], "x", color=RED, zorder=3)
    axes.set(xlabel="Reference probability (x: crossed its threshold)", ylabel="Change")
    if estimates:
        axes = figure.add_axes((0.68, 0.17, 0.3, 0.78))
        for line, estimate in enumerate(estimates.values()):
            axes.plot([estimate.low, estimate.high], [line, line], color=BLUE)
            axes.plot(estimate.change, line, "o", color=BLUE)
        axes.axvline(0, color=GREY, linewidth=0.8)
        axes.axvline(-estimate.margin, color=RED, linestyle="--")
        axes.set_yticks(range(len(estimates)), list(estimates))
        axes.locator_params(axis="x", nbins=4)
        axes.set(xlabel="AUC change (dashed: margin)", ylim=(len(estimates) - 0.5, -0.5))
    return plotted(figure)


def sensitivity(noises: Mapping[str, float]) -> str:
    """The layers that cause the most error when each alone is in INT8."""
    worst = sorted(noises, key=noises.__getitem__)[-_MOST_LAYERS:]
    figure = Figure((10, 0.8 + 0.22 * len(worst)), layout="constrained")
    axes = figure.add_subplot()
    axes.barh(range(len(worst)), [100 * min(noises[name], 10) for name in worst], color=BLUE)
    axes.set_yticks(range(len(worst)), [name[-60:] for name in worst], parse_math=False, size=8)
    axes.set_xlabel("Error in the logits, as a percentage of their spread")
    return plotted(figure)
