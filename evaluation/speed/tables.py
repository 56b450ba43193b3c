"""A run's figures as rows of text, which the terminal and the page both show."""

from collections.abc import Iterator
from typing import NamedTuple

from eyedge.evaluation.speed.record import THROTTLED, Run, Trial
from eyedge.text import printable


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]

    def __str__(self) -> str:
        lines = [list(map(printable, line)) for line in (self.columns, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        padded = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join([self.title, *padded])


def tables(run: Run) -> list[Table]:
    """Every table that has rows."""
    timed = [(trial, workload) for trial in run.trials for workload in trial.workloads]
    every = [
        Table(
            "From frame to decision, in ms",
            ["Back end", "Input", "p50", "p95", "p99", "Many at once, a second", "mJ a frame"],
            [
                [
                    t.label,
                    w.name,
                    *_cells(w.total.p50, w.total.p95, w.total.p99, digits=1),
                    *_cells(t.per_second.get(w.name), w.millijoules, digits=1),
                ]
                for t, w in timed
            ],
        ),
        Table(
            "Each stage, in ms",
            ["Back end", "Input", "Stage", "p50", "p95", "p99", "Floor"],
            [
                [t.label, w.name, stage, *_cells(s.p50, s.p95, s.p99, w.floors_ms.get(stage))]
                for t, w in timed
                for stage, s in w.stages.items()
            ],
        ),
        Table(
            "From launch to a first result, memory and parity",
            ["Back end", "Cold, s", "Warm, s", "Peak MB", "Golden outputs"],
            [
                [
                    t.label,
                    *_cells(t.cold_start_s, t.warm_start_s),
                    *_cells(t.peak_mb, digits=0),
                    _parity(t),
                ]
                for t in run.trials
            ],
        ),
        *_sustained(run),
    ]
    return [table for table in every if table.rows]


def comparison(before: Run, after: Run) -> list[Table]:
    """What changed between two runs: the device, and each figure that both have."""
    facts = [{"Pack": run.pack, **run.hardware} for run in (before, after)]
    changed = [[name, *(each.get(name, "-") for each in facts)] for name in facts[0] | facts[1]]
    old, new = dict(_figures(before)), dict(_figures(after))
    rows = [
        [*key, *_cells(was, now), f"{now / was - 1:+.0%}" if was and now else "-"]
        for key in old | new
        for was, now in [(old.get(key), new.get(key))]
    ]
    every = [
        Table(
            "What differs", ["", "Before", "After"], [row for row in changed if row[1] != row[2]]
        ),
        Table("Figures", ["Back end", "Figure", "Before", "After", "Change"], rows),
    ]
    return [table for table in every if table.rows]


def _figures(run: Run) -> Iterator[tuple[tuple[str, str], float]]:
    for trial in run.trials:
        figures: dict[str, float | None] = {}
        for workload in trial.workloads:
            figures |= {
                f"{workload.name}: p50, ms": workload.total.p50,
                f"{workload.name}: p95, ms": workload.total.p95,
                f"{workload.name}: a second": trial.per_second.get(workload.name),
                f"{workload.name}: mJ a frame": workload.millijoules,
            }
        figures |= {
            "Cold start, s": trial.cold_start_s,
            "Warm start, s": trial.warm_start_s,
            "Peak MB": trial.peak_mb,
            "Golden tolerance used": trial.tolerance_used,
        }
        yield from (((trial.label, k), value) for k, value in figures.items() if value is not None)


def _sustained(run: Run) -> Iterator[Table]:
    for trial in run.trials:
        if (slowdown := trial.slowdown) is not None:
            verdict = "it slowed, as under throttling" if slowdown > THROTTLED else "it held steady"
            yield Table(
                f"Sustained, {trial.label}: {verdict} (last third over first: {slowdown:.2f})",
                ["Second", "p50, ms", "p99, ms", "°C", "CPU MHz", "GPU MHz", "W"],
                [
                    _cells(
                        w.second,
                        w.total.p50,
                        w.total.p99,
                        r.celsius,
                        r.cpu_mhz,
                        r.gpu_mhz,
                        r.watts,
                        digits=1,
                    )
                    for w in trial.sustained
                    for r in [w.readings]
                ],
            )


def _parity(trial: Trial) -> str:
    used = trial.tolerance_used
    return "FAILED" if used is None else f"reproduced, using {used:.0%} of the tolerance"


def _cells(*values: float | None, digits: int = 2) -> list[str]:
    return ["-" if value is None else f"{value:.{digits}f}" for value in values]
