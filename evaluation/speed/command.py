"""Time each back end and precision on this device. Exits 1 on lost parity or a missed budget."""

import argparse
import logging
import math
import os
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

import msgspec

from eyedge.cli.options import add_runner_options
from eyedge.errors import BackendUnavailableError, EyedgeError
from eyedge.evaluation.speed import hardware, inputs
from eyedge.evaluation.speed.record import Run, Trial
from eyedge.evaluation.speed.report import write_report
from eyedge.evaluation.speed.tables import comparison, tables
from eyedge.evaluation.speed.trial import Order
from eyedge.pack import Pack, Precision
from eyedge.runtime import BACKENDS
from eyedge.runtime.host import cache_folder
from eyedge.runtime.select import runner_class
from eyedge.text import printable

_log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "paths",
        nargs="*",
        type=Path,
        metavar="PATH",
        help="photographs to time (default: stand-ins of three sizes)",
    )
    add_runner_options(parser, backend="each that is installed", precision="each in turn")
    add("--runs", type=_positive, default=200, metavar="N", help="for each input (default: 200)")
    add(
        "--sustain",
        type=_positive,
        default=0,
        metavar="MINUTES",
        help="then keep the first back end busy, to show throttling",
    )
    add("--warm-only", action="store_true", help="use the cached engines, and time no cold start")
    add("--budget-ms", type=_positive, metavar="MS", help="the most that any p95 may be")
    add("--budget-mb", type=_positive, metavar="MB", help="the most memory that any may hold")
    add(
        "--report",
        type=Path,
        metavar="FOLDER",
        help="for report.json and report.html (default: bench-DATE-TIME)",
    )
    add(
        "--compare",
        type=Path,
        nargs=2,
        metavar=("BEFORE", "AFTER"),
        help="compare two saved runs, and time nothing",
    )


def run(arguments: argparse.Namespace) -> int:
    budgets = arguments.budget_ms, arguments.budget_mb
    if arguments.compare:
        before, found = map(Run.read, arguments.compare)
        print(*comparison(before, found), sep="\n\n")
    else:
        started = datetime.now().astimezone()
        folder = arguments.report or Path(f"bench-{started:%Y%m%d-%H%M%S}")
        found = _measure(arguments, started, folder)
        print(*(printable(f"{name}: {fact}") for name, fact in found.hardware.items()), sep="\n")
        print("", *tables(found), sep="\n\n")
        write_report(found, found.failures(*budgets), folder)
        print(printable(f"Saved {folder / 'report.html'} and report.json"), file=sys.stderr)
    for failure in (failures := found.failures(*budgets)):
        print(printable(f"FAILED {failure}"))
    return 1 if failures else 0


def _measure(arguments: argparse.Namespace, started: datetime, folder: Path) -> Run:
    pack = Pack(arguments.pack, modality=None)
    stamp = started.isoformat(timespec="seconds")
    found = Run(1, stamp, pack.label, hardware.describe(), trials=[], absent=[])
    chosen = _choose(pack, arguments.backend, arguments.precision, found.absent)
    with tempfile.TemporaryDirectory(prefix="eyedge-") as name:
        scratch, source = Path(name), arguments.pack and str(pack.source.absolute())
        files = inputs.choose(pack, arguments.paths, scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for backend, precision in chosen:
            _log.info("Timing %s in %s", backend, precision)
            order = Order(
                pack=source,
                oct=bool(pack.manifest.segmenter),
                backend=backend,
                precision=precision,
                inputs=files,
                runs=math.ceil(arguments.runs),
                sustain_s=0 if found.trials else 60 * arguments.sustain,
                out=str(scratch / "trial.json"),
            )
            cache = None if arguments.warm_only else scratch / f"{backend}-{precision}"
            found.trials.append(_try(order, cache))
    return found


def _choose(
    pack: Pack, backend: str, precision: Precision | None, absent: list[str]
) -> list[tuple[str, Precision]]:
    """Fastest first, and so beginning with the one that would serve."""
    chosen = []
    for name in BACKENDS if backend == "auto" else [backend]:
        try:
            runner_class(name)
        except BackendUnavailableError as error:
            absent.append(str(error))
        else:
            offered = pack.precisions(BACKENDS[name].target)[::-1]
            chosen += [(name, each) for each in offered if precision in (None, each)]
    if not chosen:
        raise EyedgeError(
            "; ".join(absent)
            if backend != "auto" and absent
            else f"{pack.source}: has no {precision} detector"
        )
    return chosen


def _try(order: Order, empty_cache: Path | None) -> Trial:
    """The first launch fills the cache, and so is the cold start if that was empty."""
    first = _launch(order, empty_cache)
    if first.error:
        return msgspec.structs.replace(first, warm_start_s=None)
    trial = _launch(msgspec.structs.replace(order, task="one at a time"), empty_cache)
    trial.cold_start_s = first.warm_start_s if empty_cache else None
    if not trial.error:
        bulk = _launch(msgspec.structs.replace(order, task="many at once"), empty_cache)
        trial.per_second, trial.error = bulk.per_second, bulk.error
        trial.peak_mb = trial.peak_mb and max(trial.peak_mb, bulk.peak_mb or 0)
    return trial


def _launch(order: Order, cache: Path | None) -> Trial:
    out, order.launched = Path(order.out), time.monotonic()
    child = subprocess.run(
        [sys.executable, "-m", Order.__module__],
        input=msgspec.json.encode(order),
        env=os.environ | ({"EYEDGE_CACHE": str(cache or cache_folder().absolute())}),
        cwd=out.parent,  # `-m` puts the working folder on the import path
        stdout=2,
        check=False,
    )
    if child.returncode:
        return Trial(order.backend, order.precision, f"it died with status {child.returncode}")
    return msgspec.json.decode(out.read_bytes(), type=Trial)


def _positive(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not above zero")
    return number
