"""The parts of `eyedge evaluate` that judge masks and measurements."""

import argparse
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from tqdm import tqdm

from eyedge.errors import RecipeError
from eyedge.evaluation.agreement import bland_altman, concordances
from eyedge.evaluation.labels import LabelledSet
from eyedge.evaluation.masks import MaskedSet, dice, mean_dice
from eyedge.evaluation.study import Study
from eyedge.oct.layers import without_strays
from eyedge.oct.legend import Mask
from eyedge.pack import Pack
from eyedge.runtime import open_runner
from eyedge.tables import read_table


def add_agreement(study: Study, arguments: argparse.Namespace) -> dict[tuple[str, ...], str]:
    """Compare columns of a table with a row for each eye. Returns each pair's plot."""
    source = arguments.labels
    rows = [{"file": f"row {n}", **row} for n, row in enumerate(read_table(source, ()), 2)]
    if not rows:
        raise RecipeError(f"{source}: has no rows")
    labelled = LabelledSet(source, source.parent, rows).split(arguments.split)
    study.agreement = concordances(labelled, arguments.agreement)
    return {c.columns: bland_altman(labelled, c) for c in study.agreement if len(c.columns) == 2}


def add_dice(study: Study, arguments: argparse.Namespace) -> None:
    """Compare true masks with a pack's, or with those of the same names in a folder."""
    masked = MaskedSet.read(arguments.labels, arguments.legend).split(arguments.split)
    folder: Path | None = arguments.masks
    pairs = (
        ((masked.mask(n), masked.mask(Path(n).name, folder)) for n in masked.labelled.text("mask"))
        if folder
        else _segmented(study, masked, arguments)
    )
    study.subject, table = str(folder or ""), []
    for file, (truth, found) in zip(
        masked.labelled.files,
        tqdm(pairs, "Comparing", len(masked), False, disable=None),
        strict=True,
    ):
        if truth.shape != found.shape:
            raise RecipeError(f"{file}: its two masks are {truth.shape} and {found.shape} pixels")
        table.append(dice(truth, found, len(masked.classes)))
    study.dice = mean_dice(table, masked.classes, masked.labelled.patients)
    study.scans = len(table)


def _segmented(
    study: Study, masked: MaskedSet, arguments: argparse.Namespace
) -> Iterator[tuple[Mask, Mask]]:
    """A class of the pack's that the legend does not name counts as background."""
    pack = Pack(arguments.pack, "oct")
    net, names = pack.manifest.segmenter, [label.name.lower() for label in masked.classes]
    assert net is not None
    places = [names.index(c.name.lower()) if c.name.lower() in names else 0 for c in net.classes]
    if not any(places):
        raise RecipeError(
            f"{pack.label} has {[c.name for c in net.classes]}, and none of {names[1:]}"
        )
    runner, precision = open_runner(pack, arguments.backend, arguments.precision)
    study.subject = f"{pack.label} on {runner.name} in {precision}"
    with closing(runner):
        for scan, truth in masked:
            found = without_strays(net.feed.segment(runner.segment, scan), net.classes)
            yield truth, np.array(places, np.uint8)[found]
