"""Time one back end at one precision. This is a process of its own, so that its start-up and its
memory are its own too. It reads an `Order` from stdin, and writes a `Trial` to the order's file."""

import itertools
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from eyedge.errors import EyedgeError
from eyedge.evaluation.speed.hardware import Sensors, peak_memory_mb
from eyedge.evaluation.speed.record import Spread, Trial, Window, Workload
from eyedge.evaluation.speed.subjects import Screening, Segmenting, Subject
from eyedge.imaging import Source
from eyedge.pack import Precision
from eyedge.runtime import memory
from eyedge.runtime.golden import check_golden
from eyedge.stages import STAGES, timed

_WARM_UP_RUNS = 3
_FLOOR_SOURCES = 7
_WINDOWS = 30


class Order(msgspec.Struct):
    """Start-up is timed for every `task`. `launched` is on the system's monotonic clock."""

    pack: str | None
    oct: bool
    backend: str
    precision: Precision
    inputs: dict[str, list[str]]
    runs: int
    sustain_s: float
    out: str
    task: Literal["start", "one at a time", "many at once"] = "start"
    launched: float = 0


def carry_out(order: Order) -> Trial:
    """A fault or lost parity ends the trial, and is its `error`."""
    trial, sensors = Trial(order.backend, order.precision), Sensors()
    inputs = {name: list(map(_source, files)) for name, files in order.inputs.items()}
    if bulk := order.task == "many at once":
        memory.share_arenas()
    try:
        kind = Segmenting if order.oct else Screening
        subject: Subject = kind(order.pack, order.backend, order.precision, bulk)
        subject.one(next(iter(inputs.values()))[0])
        trial.warm_start_s = round(time.monotonic() - order.launched, 3)
        if bulk:
            for name, sources in inputs.items():
                start = time.perf_counter()
                subject.many(_repeated(sources, order.runs))
                trial.per_second[name] = round(order.runs / (time.perf_counter() - start), 1)
        elif order.task == "one at a time":
            for name, sources in inputs.items():
                trial.workloads.append(_workload(subject, name, sources, order.runs, sensors))
            if order.sustain_s:
                trial.sustained = _sustain(
                    subject, [*inputs.values()][-1], order.sustain_s, sensors
                )
            # Last, since heat and long use are when an engine would go wrong.
            trial.tolerance_used = round(check_golden(subject.runner, subject.pack), 3)
    except EyedgeError as error:
        trial.error = str(error)
    trial.peak_mb = peak_memory_mb()
    return trial


def _source(file: str) -> Source:
    return np.asarray(np.load(file)) if file.endswith(".npy") else file


def _repeated(sources: Sequence[Source], runs: int) -> list[Source]:
    return list(itertools.islice(itertools.cycle(sources), runs))


def _workload(
    subject: Subject, name: str, sources: Sequence[Source], runs: int, sensors: Sensors
) -> Workload:
    queue, laps = _repeated(sources, runs), []
    for source in queue[:_WARM_UP_RUNS]:
        subject.one(source)
    with sensors.averaging() as readings:
        for source in queue:
            with timed() as seconds:
                subject.one(source)
            laps.append(seconds)
    totals = [sum(lap.values()) for lap in laps]
    floors = [subject.floors(source) for source in sources[:_FLOOR_SOURCES]]
    stages = [each for each in STAGES if any(each in lap for lap in laps)]
    return Workload(
        name=name,
        runs=runs,
        total=Spread.of(totals),
        stages={each: Spread.of([lap[each] for lap in laps]) for each in stages},
        floors_ms={
            each: Spread.of([floor[each] for floor in floors]).p50
            for each in stages
            if all(each in floor for floor in floors)
        },
        readings=readings,
        millijoules=readings.watts and round(1000 * readings.watts * sum(totals) / runs, 1),
    )


def _sustain(
    subject: Subject, sources: Sequence[Source], seconds: float, sensors: Sensors
) -> list[Window]:
    queue, start, windows = itertools.cycle(sources), time.perf_counter(), []
    for index in range(_WINDOWS):
        with sensors.averaging() as readings:
            stamps = [time.perf_counter()]
            while len(stamps) < 2 or stamps[-1] < start + seconds * (index + 1) / _WINDOWS:
                subject.one(next(queue))
                stamps.append(time.perf_counter())
        second = round(stamps[-1] - start, 2)
        windows.append(Window(second, len(stamps) - 1, Spread.of(np.diff(stamps)), readings))
    return windows


if __name__ == "__main__":
    given = msgspec.json.decode(sys.stdin.buffer.read(), type=Order)
    Path(given.out).write_bytes(msgspec.json.encode(carry_out(given)))
