"""Save a run as JSON, and as a page with plots."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from eyedge.evaluation.page import BLUE, RED, plotted, render
from eyedge.evaluation.speed.record import Run, Trial
from eyedge.evaluation.speed.tables import tables
from eyedge.pack.folder import encode
from eyedge.stages import STAGES

_SENSORS = {"celsius": "°C", "cpu_mhz": "CPU MHz", "gpu_mhz": "GPU MHz", "watts": "W"}


def write_report(run: Run, failures: list[str], folder: Path) -> None:
    """Write `report.json` and `report.html`."""
    (folder / "report.json").write_bytes(encode(run))
    values = {"run": run, "failures": failures, "tables": tables(run), "plots": dict(_plots(run))}
    page = render(Path(__file__).with_name("report.html"), **values)
    (folder / "report.html").write_text(page, encoding="utf-8")


def _plots(run: Run) -> Iterator[tuple[str, str]]:
    for name in dict.fromkeys(each.name for trial in run.trials for each in trial.workloads):
        yield f"{name}: the median of each stage, and the whole's p95 and p99", _stages(run, name)
    for trial in run.trials:
        if trial.sustained:
            yield f"Sustained, {trial.label}", _sustained(trial)


def _stages(run: Run, name: str) -> str:
    timed = {t.label: each for t in run.trials for each in t.workloads if each.name == name}
    figure = Figure((9, 1.3 + 0.4 * len(timed)), layout="constrained")
    axes, start = figure.add_subplot(), np.zeros(len(timed))
    for colour, stage in enumerate(STAGES):
        widths = [w.stages[stage].p50 if stage in w.stages else 0 for w in timed.values()]
        axes.barh(list(timed), widths, left=start, label=stage, color=f"C{colour}")
        start += widths
    for tail, marker in (("p95", "k|"), ("p99", "kx")):
        axes.plot([getattr(w.total, tail) for w in timed.values()], list(timed), marker, label=tail)
    axes.set(xlabel="ms")
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=len(STAGES) + 2, frameon=False)
    return plotted(figure)


def _sustained(trial: Trial) -> str:
    windows = trial.sustained
    series = {unit: [getattr(w.readings, name) for w in windows] for name, unit in _SENSORS.items()}
    series = {unit: values for unit, values in series.items() if any(values)}
    figure = Figure((9, 2.4 + 1.3 * len(series)), layout="constrained")
    first, *others = figure.subplots(1 + len(series), sharex=True, squeeze=False).ravel()
    seconds = [window.second for window in windows]
    first.plot(seconds, [w.total.p50 for w in windows], color=BLUE, label="p50")
    first.plot(seconds, [w.total.p99 for w in windows], ":", color=RED, label="p99")
    first.set(ylabel="ms", ylim=0)
    first.legend()
    for axes, (unit, values) in zip(others, series.items(), strict=True):
        axes.plot(seconds, np.array(values, float), color=BLUE)
        axes.set(ylabel=unit)
    figure.supxlabel("Seconds")
    return plotted(figure)
