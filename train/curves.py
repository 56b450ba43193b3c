"""A sweep's learning curves: each point's AUC and interval, as JSON and as a page."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np
from matplotlib.figure import Figure

from eyedge.evaluation.bootstrap import Estimate, pooled
from eyedge.evaluation.labels import LabelledSet
from eyedge.evaluation.page import plotted, render
from eyedge.evaluation.statistics import Array, auc, observed
from eyedge.evaluation.subgroups import subgroups
from eyedge.pack.folder import encode
from eyedge.train.sweep import Cell
from eyedge.train.sweep_recipe import Sweep

PAGE, DATA = "sweep.html", "sweep.json"


class Point(msgspec.Struct):
    """The mean AUC of some runs. A subgroup with only one class has none."""

    size: int
    runs: list[float]
    auc: Estimate | None
    subgroups: dict[str, Estimate | None]


class Curves(msgspec.Struct):
    """Everything in `sweep.json`. `positives` and `negatives` count the held-out images."""

    finding: str
    labels: str
    split: str
    positives: int
    negatives: int
    balanced: bool
    bootstraps: int
    curves: dict[str, list[Point]]

    @property
    def unit(self) -> str:
        """What a size counts."""
        return "Training images a class" if self.balanced else "Training images"


def summarise(recipe: Sweep, cells: Sequence[Cell], held: LabelledSet) -> Curves:
    """An interval takes in both the draw of training images and that of held-out patients."""
    labels, patients = held.column(recipe.finding), held.patients
    groups = {title: rows for by in recipe.by for title, rows in subgroups(held, by).items()}
    runs: dict[tuple[str, int], list[Array]] = defaultdict(list)
    for cell in cells:
        runs[cell.curve, cell.size].append(cell.scores)

    def estimate(scores: list[Array], rows: Sequence[int]) -> Estimate | None:
        measures = [auc(each[rows], labels[rows]) for each in scores]
        return pooled(measures, [patients[row] for row in rows], recipe.bootstraps)

    curves: dict[str, list[Point]] = defaultdict(list)
    for (curve, size), scores in runs.items():
        areas = [observed(auc(each, labels), len(labels)) for each in scores]
        within = {title: estimate(scores, rows.tolist()) for title, rows in groups.items()}
        curves[curve].append(Point(size, areas, estimate(scores, range(len(labels))), within))
    counts = (int(np.sum(labels == label)) for label in (1, 0))
    source = (recipe.finding, str(held.source), recipe.data.validation)
    return Curves(
        *source, next(counts), next(counts), recipe.balanced, recipe.bootstraps, dict(curves)
    )


def write_curves(found: Curves, out: Path) -> None:
    """Write both forms."""
    (out / DATA).write_bytes(encode(found))
    page = render(Path(__file__).with_name(PAGE), found=found, plot=_plot(found.curves, found.unit))
    (out / PAGE).write_text(page, encoding="utf-8")


def _plot(curves: Mapping[str, Sequence[Point]], unit: str) -> str:
    figure = Figure((10, 5.2), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel=unit, ylabel="AUC, with its 95% interval")
    for place, (title, points) in enumerate(curves.items()):
        sizes, value, low, high = np.array(
            [(p.size, p.auc.value, p.auc.low, p.auc.high) for p in points if p.auc]
        ).T
        beside = sizes * 1.02 ** (place - (len(curves) - 1) / 2)
        style = ("o-", "s--", "^:")[place // 10 % 3]
        (line,) = axes.plot(beside, value, style, markersize=4, label=title.replace("$", r"\$"))
        axes.vlines(beside, low, high, line.get_color(), alpha=0.35)
    axes.set_xticks(sizes, [f"{size:g}" for size in sizes])
    axes.minorticks_off()
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right upper", fontsize=9)
    return plotted(figure)
