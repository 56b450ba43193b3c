"""Fit a pack's probabilities and thresholds to a site's own labelled photographs."""

import argparse
from pathlib import Path

import msgspec

from eyedge.calibration.operating_points import Targets
from eyedge.calibration.report import add_report_argument, report_beside
from eyedge.calibration.site import calibrate_for_site
from eyedge.cli.options import PACK_HELP
from eyedge.errors import EyedgeError
from eyedge.evaluation.labels import LabelledSet
from eyedge.pack import Pack
from eyedge.pack.model import Version

_SPECIFICITY = 0.8


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("labels", type=Path, help="a label file")
    parser.add_argument("--split", help="the label file's split")
    parser.add_argument("--pack", help=PACK_HELP)
    parser.add_argument(
        "--sensitivity",
        type=_target,
        action="append",
        default=[],
        metavar="[FINDING=]SHARE",
        help="the least sensitivity of one finding, or of each; may be repeated",
    )
    parser.add_argument(
        "--specificity",
        type=_share,
        default=_SPECIFICITY,
        metavar="SHARE",
        help=f'the least specificity of "any finding refers" (default: {_SPECIFICITY})',
    )
    parser.add_argument("--version", help="the new pack's version (default: VERSION+site)")
    parser.add_argument("--out", type=Path, help="the folder to create (default: NAME-VERSION)")
    add_report_argument(parser, "OUT-report")


def run(arguments: argparse.Namespace) -> int:
    pack, labelled = Pack(arguments.pack), LabelledSet.read(arguments.labels, arguments.split)
    old = pack.manifest
    try:
        version = msgspec.convert(arguments.version or f"{old.version}+site", Version)
    except msgspec.ValidationError as error:
        raise EyedgeError(f"--version: {error}") from error
    if version == old.version:
        raise EyedgeError(f"--version: results could not tell the new pack from {pack.label}")
    wanted = dict(arguments.sensitivity)
    each = dict.fromkeys(labelled.labels(old.findings), wanted.pop("")) if "" in wanted else {}
    targets = Targets(arguments.specificity, {**each, **wanted}, {})
    out = arguments.out or Path(f"{old.name}-{version}")
    report = report_beside(out, arguments.report)
    manifest, rates = calibrate_for_site(pack, labelled, targets, version, out, report)

    print(f"{'FINDING':22} THRESHOLD  SENSITIVITY  SPECIFICITY")
    for output in (output for model in manifest.detectors for output in model.outputs):
        rate = rates.get(output.name)
        measured = f"{rate[0]:11.3f}  {rate[1]:11.3f}" if rate else "no labels, so unchanged"
        print(f"{output.name:22} {output.threshold:9.4f}  {measured}")
    if combined := manifest.validation:
        print(f"{'any finding':32}  {combined.sensitivity:11.3f}  {combined.specificity:11.3f}")
    print(
        f"Wrote {out}. These rates come from the images that were fitted, so expect a little less."
    )
    return 0


def _share(text: str) -> float:
    if not 0 < (share := float(text)) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not above 0 and at most 1")
    return share


def _target(text: str) -> tuple[str, float]:
    finding, _, share = text.rpartition("=")
    return finding, _share(share)
