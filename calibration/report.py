"""The parity report: JSON for programs, and one self-contained page for people."""

import argparse
import datetime
import importlib.metadata
import logging
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from eyedge.calibration import figures
from eyedge.calibration.comparison import Comparison
from eyedge.calibration.margins import Margins
from eyedge.calibration.parity import Gate
from eyedge.errors import EyedgeError
from eyedge.evaluation.page import render
from eyedge.pack import Precision
from eyedge.pack.folder import encode

PAGE, DATA = "parity.html", "parity.json"
_MOST_PICTURES = 24  # for each comparison
_LIBRARIES = ("eyedge", "onnxruntime", "openvino", "tensorrt", "tensorrt_rtx", "torch")

_log = logging.getLogger(__name__)


class CalibrationSummary(msgspec.Struct):
    """The calibration set. `patients_named` is false if it was kept apart by file hash alone."""

    source: str
    images: int
    sha256: str
    patients_named: bool
    balance: dict[str, dict[str, int]]


class Report(msgspec.Struct, kw_only=True):
    """Everything in `parity.json`. `photographs` maps each parity image to its SHA-256."""

    pack: str
    passed: bool
    outcome: str
    reference: str
    date: str
    machine: str
    margins: dict[Precision, Margins]
    thresholds: dict[str, float]
    source: str
    patients: int
    photographs: dict[str, str]
    files: dict[str, str]
    comparisons: list[Comparison]
    calibration: CalibrationSummary | None = None
    sensitivity: dict[str, dict[str, float]] = {}


def add_report_argument(parser: argparse.ArgumentParser, default: str) -> None:
    """Add `--report`."""
    parser.add_argument(
        "--report",
        type=Path,
        metavar="FOLDER",
        help=f"where to put the report (default: {default})",
    )


def report_beside(pack: Path, asked: Path | None) -> Path:
    """The folder for a new pack's report."""
    folder = asked or Path(f"{pack}-report")
    if folder.resolve().is_relative_to(pack.resolve()):
        raise EyedgeError(f"{folder}: the report shows patients, so it cannot go inside the pack")
    return folder


def start_report(
    pack: str, gate: Gate, reference: str, comparisons: Sequence[Comparison]
) -> Report:
    """A report that has not passed, until its `passed`, `outcome` and `files` are filled in."""
    installed = {d.name.replace("-", "_"): d.version for d in importlib.metadata.distributions()}
    versions = [f"{name} {installed[name]}" for name in _LIBRARIES if name in installed]
    labelled = gate.photographs.labelled
    return Report(
        pack=pack,
        passed=False,
        outcome="",
        reference=reference,
        date=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        machine=", ".join([platform.platform(), *versions]),
        margins=dict(gate.margins),
        thresholds={
            output.name: output.threshold
            for model, outputs in gate.rules.outputs.items()
            for output in outputs
            if model not in gate.rules.refiners
        },
        source=str(labelled.source),
        patients=len(set(labelled.patients)),
        photographs=dict(zip(map(str, labelled.files), gate.photographs.digests, strict=True)),
        files={},
        comparisons=list(comparisons),
    )


def write_report(report: Report, folder: Path) -> None:
    """Write both forms. They replace any earlier report in that folder."""
    page = render(
        Path(__file__).with_name("report.html"),
        report=report,
        figures=figures,
        most_pictures=_MOST_PICTURES,
        flipped=_flipped,
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / DATA).write_bytes(encode(report))
    (folder / PAGE).write_text(page, encoding="utf-8")
    _log.info("The report is %s", folder / PAGE)


def _flipped(comparison: Comparison) -> Mapping[str, list[str]]:
    """What changed on each image, starting with those that changed towards healthy."""
    flips = [(flip, row.name) for row in comparison.rows[::-1] for flip in row.flips]
    changes: dict[str, list[str]] = {}
    for flip, name in sorted(flips, key=lambda pair: not pair[0].missed):
        changes.setdefault(flip.file, []).append(f"{name}: {flip.before} → {flip.after}")
    return changes
