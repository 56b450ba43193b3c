"""The report's pictures, each as a data URL."""

import base64
import functools
import io
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from eyedge.calibration.comparison import Comparison
from eyedge.imaging import load_view

_BLUE, _RED, _GREY = "#1f5fa8", "#b3261e", "#8a8f98"
_THUMBNAIL = 200
_MOST_LAYERS = 25


def agreement(comparison: Comparison, thresholds: Mapping[str, float]) -> str:
    """Each probability's change against the reference's value, and any AUC intervals beside it."""
    estimates = {row.name: row.auc for row in comparison.rows if row.auc}
    figure = Figure((10, 3.2))
    axes = figure.add_axes((0.09, 0.17, 0.42 if estimates else 0.88, 0.78))
    for name, columns in comparison.probabilities.items():
        before, after = np.array(columns)
        flipped = (before >= thresholds[name]) != (after >= thresholds[name])
        axes.plot(before, after - before, ".", color=_BLUE, alpha=0.35, markersize=4)
        axes.plot(before[flipped], (after - before)[flipped], "x", color=_RED, zorder=3)
    axes.set(xlabel="Reference probability (x: crossed its threshold)", ylabel="Change")
    if estimates:
        axes = figure.add_axes((0.68, 0.17, 0.3, 0.78))
        for line, estimate in enumerate(estimates.values()):
            axes.plot([estimate.low, estimate.high], [line, line], color=_BLUE)
            axes.plot(estimate.change, line, "o", color=_BLUE)
        axes.axvline(0, color=_GREY, linewidth=0.8)
        axes.axvline(-estimate.margin, color=_RED, linestyle="--")
        axes.set_yticks(range(len(estimates)), list(estimates))
        axes.locator_params(axis="x", nbins=4)
        axes.set(xlabel="AUC change (dashed: margin)", ylim=(len(estimates) - 0.5, -0.5))
    return _url(figure)


def sensitivity(noises: Mapping[str, float]) -> str:
    """The layers that cause the most error when each alone is in INT8."""
    worst = sorted(noises, key=noises.__getitem__)[-_MOST_LAYERS:]
    figure = Figure((10, 0.8 + 0.22 * len(worst)), layout="constrained")
    axes = figure.add_subplot()
    axes.barh(range(len(worst)), [100 * min(noises[name], 10) for name in worst], color=_BLUE)
    axes.set_yticks(range(len(worst)), [name[-60:] for name in worst], parse_math=False, size=8)
    axes.set_xlabel("Error in the logits, as a percentage of their spread")
    return _url(figure)


@functools.lru_cache(maxsize=256)
def thumbnail(file: str) -> str:
    """A photograph's fundus."""
    view = load_view(file, _THUMBNAIL)
    image = Image.open(file).convert("RGB") if view is None else Image.fromarray(view.pixels)
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(data := io.BytesIO(), "jpeg", quality=80)
    return _encoded("jpeg", data)


def _url(figure: Figure) -> str:
    figure.savefig(data := io.BytesIO(), format="png", dpi=100)
    return _encoded("png", data)


def _encoded(kind: str, data: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"
