"""Screen each photograph again with each camera artefact added, and see which decisions change."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
from tqdm import tqdm

from eyedge.evaluation import cameras, statistics
from eyedge.evaluation.bootstrap import Bootstrap, Estimate
from eyedge.evaluation.labels import LabelledSet, any_disease
from eyedge.runtime import bulk_lanes
from eyedge.screening import Screener


class Change(msgspec.Struct):
    """A rate on the `images` that were gradable both with the artefact and without."""

    images: int
    without: float
    change: Estimate


class Robustness(msgspec.Struct):
    """`refused` is the share of gradable photographs that the artefact made ungradable."""

    refused: float
    sensitivity: Change | None
    specificity: Change | None


def robustness(
    screener: Screener, labelled: LabelledSet, bootstrap: Bootstrap
) -> Mapping[str, Robustness]:
    """The combined decision under each artefact at full strength, by its name."""
    diseased = any_disease(labelled.labels(screener.pack.manifest.findings))
    files, rows = labelled.files, np.flatnonzero(~np.isnan(diseased)).tolist()
    calls = np.full((1 + len(cameras.ARTEFACTS), len(diseased)), np.nan)
    with ThreadPoolExecutor(bulk_lanes()) as pool:
        made = pool.map(lambda row: _calls(screener, files[row], seed=row), rows)
        shown = tqdm(made, "Adding artefacts", len(rows), leave=False, disable=None)
        for row, column in zip(rows, shown, strict=True):
            calls[:, row] = column

    def change(after: statistics.Array, label: int) -> Change | None:
        among = (diseased == label) & ~np.isnan(after)
        rates = [statistics.share(made == label, among) for made in (after, calls[0])]
        patients = len(set(bootstrap.owners[among]))
        estimate = bootstrap.estimate(statistics.difference(*rates), bootstrap.owners, patients, -1)
        without = statistics.observed(rates[1], len(among))
        return Change(int(among.sum()), without, estimate) if estimate else None

    gradable = max(1, int(np.sum(~np.isnan(calls[0]))))
    return {
        name: Robustness(
            float(np.sum(np.isnan(after) & ~np.isnan(calls[0])) / gradable),
            change(after, 1),
            change(after, 0),
        )
        for name, after in zip(cameras.ARTEFACTS, calls[1:], strict=True)
    }


def _calls(screener: Screener, file: Path, seed: int) -> statistics.Array:
    """1 for referred, 0 for cleared and NaN for ungradable: as it is, then with each artefact."""
    calls, rng = np.full(1 + len(cameras.ARTEFACTS), np.nan), np.random.default_rng(seed)
    if view := screener.examine(file).view:
        for line, added in enumerate([[], *([(name, 1.0)] for name in cameras.ARTEFACTS)]):
            result = screener.screen(cameras.apply(view.pixels, added, rng))
            if result.quality.gradable:
                calls[line] = result.decision == "refer"
            elif not added:
                break
    return calls
