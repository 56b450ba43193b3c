"""What a benchmark run finds, as `report.json` holds it."""

from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from eyedge.errors import EyedgeError
from eyedge.stages import Stage

THROTTLED = 1.15  # the last third of a sustained run's time, over the first third's


class Spread(msgspec.Struct):
    """Percentiles, in milliseconds."""

    p50: float
    p95: float
    p99: float

    @classmethod
    def of(cls, seconds: ArrayLike) -> "Spread":
        return cls(*(1000 * np.percentile(np.asarray(seconds), [50, 95, 99])).round(3).tolist())


class Readings(msgspec.Struct):
    """Means over some span of time. Each is None on a device with no such sensor."""

    celsius: float | None = None
    cpu_mhz: float | None = None
    gpu_mhz: float | None = None
    watts: float | None = None


class Workload(msgspec.Struct):
    """One kind of input, one at a time."""

    name: str
    runs: int
    total: Spread
    stages: dict[Stage, Spread]
    floors_ms: dict[Stage, float]
    readings: Readings
    millijoules: float | None


class Window(msgspec.Struct):
    """The part of a sustained run that ends at `second`."""

    second: float
    frames: int
    total: Spread
    readings: Readings


class Trial(msgspec.Struct):
    """One back end at one precision.

    `tolerance_used` is the golden check's worst share. `per_second` is for many at once, by input.
    """

    backend: str
    precision: str
    error: str | None = None
    tolerance_used: float | None = None
    cold_start_s: float | None = None
    warm_start_s: float | None = None
    peak_mb: float | None = None
    workloads: list[Workload] = []
    per_second: dict[str, float] = {}
    sustained: list[Window] = []

    @property
    def label(self) -> str:
        return f"{self.backend} {self.precision}"

    @property
    def slowdown(self) -> float | None:
        """How many times longer a frame took at the end of the sustained run than at its start."""
        if not (third := len(self.sustained) // 3):
            return None
        medians = [window.total.p50 for window in self.sustained]
        return float(np.median(medians[-third:]) / np.median(medians[:third]))


class Run(msgspec.Struct):
    """`absent` says why each back end that was not tried is not available."""

    format: Literal[1]
    started: str
    pack: str
    hardware: dict[str, str]
    trials: list[Trial]
    absent: list[str]

    @classmethod
    def read(cls, path: Path) -> "Run":
        """A saved run, from its folder or its `report.json`."""
        file = path / "report.json" if path.is_dir() else path
        try:
            return msgspec.json.decode(file.read_bytes(), type=cls)
        except msgspec.DecodeError as error:
            raise EyedgeError(f"{file}: not a run of `eyedge bench`: {error}") from error

    def failures(self, budget_ms: float | None, budget_mb: float | None) -> list[str]:
        """Each lost parity, fault and missed budget."""
        found = [f"{trial.label}: {trial.error}" for trial in self.trials if trial.error]
        for trial in self.trials:
            timed = {workload.name: workload.total.p95 for workload in trial.workloads}
            if trial.sustained:
                timed["sustained"] = max(window.total.p95 for window in trial.sustained)
            found += [
                f"{trial.label}, {name}: p95 is {p95:.1f} ms, over the budget of {budget_ms:g}"
                for name, p95 in timed.items()
                if budget_ms and p95 > budget_ms
            ]
            if budget_mb and not trial.error and (peak := trial.peak_mb or np.inf) > budget_mb:
                found.append(f"{trial.label}: {peak:.0f} MB, over the budget of {budget_mb:g}")
        return found
