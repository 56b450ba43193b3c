"""What this device is, and what its sensors say while it works."""

import importlib.metadata
import os
import platform
import re
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean

import msgspec

from eyedge.evaluation.speed.record import Readings
from eyedge.runtime.host import l4t_release, usable_cores

ROOT = Path("/")
_SAMPLE_SECONDS = 0.1
_LIBRARIES = ("eyedge", "numpy", "onnxruntime", "openvino", "tensorrt", "tensorrt-rtx")
# An Orin NX or Nano measures its whole input. An AGX Orin has these three rails instead.
_WHOLE_MODULE = (["VDD_IN"], ["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"])


def describe() -> dict[str, str]:
    """The hardware, its power mode, and the software."""
    cpu, release = _text(ROOT / "proc/cpuinfo"), l4t_release()
    facts = {
        "Board": _text(ROOT / "proc/device-tree/model"),
        "Jetson Linux": ".".join(map(str, release or ())),
        "Power mode": _first(r"Power Mode: (.+)", _output("nvpmodel", "-q")),
        "CPU": _first(r"model name\s*: (.+)", cpu) or platform.machine(),
        "Cores": f"{usable_cores()} of {os.cpu_count()}",
        "Instructions": " ".join(
            sorted({*re.findall(r"\b(?:avx2|\w+_vnni|amx_int8|asimddp)\b", cpu)})
        ),
        "GPU": _output("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"),
        "Memory": _first(r"MemTotal:\s*(.+)", _text(ROOT / "proc/meminfo")),
        "System": f"{platform.system()} {platform.release()}, Python {platform.python_version()}",
    }
    for name in _LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):
            facts[name] = importlib.metadata.version(name)
    return {name: fact for name, fact in facts.items() if fact}


def peak_memory_mb() -> float | None:
    """This process's own. `getrusage` would start from its parent's."""
    kilobytes = _first(r"VmHWM:\s*(\d+)", _text(Path("/proc/self/status")))
    return round(int(kilobytes) / 1024, 1) if kilobytes else None


class Sensors:
    """The hottest thermal zone, the fastest core, the GPU's clock, and a Jetson's power."""

    def __init__(self) -> None:
        self._zones = list(ROOT.glob("sys/class/thermal/thermal_zone*/temp"))
        self._cores = list(ROOT.glob("sys/devices/system/cpu/cpufreq/policy*/scaling_cur_freq"))
        self._gpus = list(ROOT.glob("sys/class/devfreq/*.gpu/cur_freq"))
        labels = ROOT.glob("sys/bus/i2c/drivers/ina3221/*/hwmon/hwmon*/in[123]_label")
        rails = {_text(label): label for label in labels}
        names = next((names for names in _WHOLE_MODULE if rails.keys() >= set(names)), [])
        self._rails = [
            [rails[n].with_name(f"{kind}{rails[n].name[2]}_input") for kind in ("in", "curr")]
            for n in names
        ]

    @contextmanager
    def averaging(self) -> Iterator[Readings]:
        """Once the block ends, the readings are the means over it."""
        means, samples, done = Readings(), [], threading.Event()

        def sample() -> None:
            while not done.wait(_SAMPLE_SECONDS):
                samples.append(self._read())

        (sampler := threading.Thread(target=sample, name="eyedge-sensors")).start()
        try:
            yield means
        finally:
            done.set()
            sampler.join()
        rows = map(msgspec.structs.astuple, samples or [self._read()])
        for name, column in zip(Readings.__struct_fields__, zip(*rows, strict=True), strict=True):
            if known := [value for value in column if value is not None]:
                setattr(means, name, round(fmean(known), 2))

    def _read(self) -> Readings:
        rails = [_numbers(files, 1e3) for files in self._rails]
        powered = rails and all(len(rail) == 2 for rail in rails)
        return Readings(
            celsius=max(_numbers(self._zones, 1e3), default=None),
            cpu_mhz=max(_numbers(self._cores, 1e3), default=None),
            gpu_mhz=max(_numbers(self._gpus, 1e6), default=None),
            watts=sum(volts * amperes for volts, amperes in rails) if powered else None,
        )


def _numbers(files: list[Path], unit: float) -> list[float]:
    return [int(text) / unit for text in map(_text, files) if text]


def _text(path: Path) -> str:
    """Nothing, for a file that is absent or a sensor that is powered down."""
    try:
        # Unbuffered, since a sleeping zone answers EAGAIN, which this gives as None.
        with path.open("rb", buffering=0) as file:
            return (file.readall() or b"").decode().strip("\0\n ")
    except OSError:
        return ""


def _output(*command: str) -> str:
    try:
        return subprocess.check_output(command, text=True, timeout=10).strip()
    except (OSError, subprocess.SubprocessError):
        return ""


def _first(pattern: str, text: str) -> str:
    return found[1] if (found := re.search(pattern, text)) else ""
