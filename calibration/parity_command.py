"""Compare a pack's precisions, on this device's real back end, with its FP32 reference.

Exits 0 if everything passed, and 1 if not.
"""

import argparse
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from eyedge.calibration.comparison import Comparison
from eyedge.calibration.journal import Journal, Table
from eyedge.calibration.parity import Gate, Tables
from eyedge.calibration.photographs import Photographs
from eyedge.calibration.report import add_report_argument, start_report, write_report
from eyedge.cli.options import add_runner_options
from eyedge.errors import BackendError, BackendUnavailableError, EyedgeError
from eyedge.evaluation.labels import LabelledSet
from eyedge.pack import Pack, Precision
from eyedge.runtime import BACKENDS, Logits, Runner, open_runner
from eyedge.text import printable

REFERENCE: tuple[str, Precision] = ("onnxruntime", "fp32")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", type=Path, help="a folder of photographs, or a label file")
    parser.add_argument("--split", help="the label file's split")
    add_runner_options(parser, backend="the fastest that is installed", precision="each in turn")
    parser.add_argument(
        "--finding",
        action="append",
        metavar="NAME",
        help="judge only these findings one by one; may be repeated (default: all)",
    )
    add_report_argument(parser, "NAME-VERSION-parity")


def run(arguments: argparse.Namespace) -> int:
    pack = Pack(arguments.pack)
    manifest = pack.manifest
    if unknown := set(arguments.finding or ()) - set(manifest.findings):
        raise EyedgeError(f"{pack.source}: has no {sorted(unknown)}, only {manifest.findings}")
    if (arguments.backend, arguments.precision) == REFERENCE:
        raise EyedgeError("onnxruntime in fp32 is the reference, so there is nothing to compare")
    folder = arguments.report or Path(f"{manifest.name}-{manifest.version}-parity")
    labelled = LabelledSet.read(arguments.images, arguments.split)
    labelled.labels(manifest.findings)  # a bad label is reported before the long part
    photographs = Photographs.read(labelled, manifest.side)
    with Journal(folder) as journal:
        with closing(open_runner(pack, *REFERENCE)[0]) as runner:
            reference = _logits(runner, photographs, journal)
        gate = Gate(manifest.rules, photographs, reference, only=arguments.finding)
        comparisons = []
        for comparison in _compare(pack, arguments.backend, arguments.precision, gate, journal):
            print(printable(comparison.verdict()), flush=True)
            comparisons.append(comparison)
        if not comparisons:
            raise EyedgeError(
                f"{pack.source}: has only the reference, so there is nothing to compare"
            )

        report = start_report(
            pack.label, gate, "The pack's FP32 graphs on onnxruntime", comparisons
        )
        failed = sum(not comparison.passed for comparison in comparisons)
        report.passed, report.files = not failed, manifest.files
        report.outcome = f"{len(comparisons) - failed} of {len(comparisons)} comparisons passed."
        if arguments.finding:
            report.outcome += f" Of the findings, only {', '.join(arguments.finding)} was judged."
        write_report(report, folder)
    print(report.outcome)
    return 0 if report.passed else 1


def _compare(
    pack: Pack, backend: str, precision: Precision | None, gate: Gate, journal: Journal
) -> Iterator[Comparison]:
    """Unlike in screening, `auto` does not pass over a back end that gives wrong answers."""
    *preferred, last = BACKENDS if backend == "auto" else [backend]
    for name in preferred:
        try:
            return (yield from _compare_on(pack, name, precision, gate, journal))
        except BackendUnavailableError:
            continue
    yield from _compare_on(pack, last, precision, gate, journal)


def _compare_on(
    pack: Pack, backend: str, only: Precision | None, gate: Gate, journal: Journal
) -> Iterator[Comparison]:
    done = set()
    for precision in [only] if only else pack.precisions(BACKENDS[backend].target):
        if (backend, precision) == REFERENCE:
            continue
        whole = f"the whole pack in {precision}"
        try:
            with closing(open_runner(pack, backend, precision)[0]) as runner:
                got = _logits(runner, gate.photographs, journal)
        except BackendUnavailableError:
            raise
        except BackendError as error:
            yield Comparison(
                subject=whole,
                precision=precision,
                runtime=backend,
                images=0,
                passed=False,
                failures=[str(error)],
            )
            continue
        for network in runner.networks:
            name, file = network.model.name, network.path.name
            if file not in done and (backend, network.precision) != REFERENCE:
                done.add(file)
                yield gate.compare(file, network.precision, backend, {name: got[name]})
        yield gate.compare(whole, precision, backend, got, detail=False)


def _logits(runner: Runner, photographs: Photographs, journal: Journal) -> Tables:
    """Every network's logits, through the back end's own preprocessing."""
    models = [network.model for network in runner.networks]

    def logits(row: int) -> Table:
        found: Logits = {}
        for view in {model.view for model in models}:
            found |= runner.run(photographs.seen_as(view).crop(row), view)
        return np.concatenate([found[model.name] for model in models])

    table = journal.table(
        f"{runner.name}, {runner.networks[-1].path.name}",
        (runner.name, photographs.side, [(n.digest, n.model.preprocess) for n in runner.networks]),
        photographs.digests,
        logits,
    )
    ends = np.cumsum([len(model.outputs) for model in models])
    parts = np.hsplit(table.reshape(-1, ends[-1]), ends[:-1])
    return {model.name: part for model, part in zip(models, parts, strict=True)}
