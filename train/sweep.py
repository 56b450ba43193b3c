"""Train a learner at each size, repeatedly, and keep each run's scores in a cell on disk."""

import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, as_completed
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from eyedge.calibration.journal import Table
from eyedge.calibration.operating_points import require_both_classes
from eyedge.calibration.photographs import progress
from eyedge.errors import RecipeError, naming
from eyedge.evaluation.labels import LabelledSet
from eyedge.evaluation.statistics import Array
from eyedge.export.model_recipe import Classifier
from eyedge.train import classifiers, networks, supervised
from eyedge.train.features import features
from eyedge.train.recipe import Extractor, Network, Schedule
from eyedge.train.splits import divided
from eyedge.train.squares import Squares, fingerprint, write_whole
from eyedge.train.sweep_recipe import Sweep

Rows = NDArray[np.intp]


class Cell(NamedTuple):
    """One run. `prepare` does whatever cells share, and returns the job that a worker does."""

    curve: str
    size: int
    file: Path
    prepare: Callable[[], Callable[[], Array]]

    @property
    def scores(self) -> Array:
        """Its score for each held-out image, once it has run."""
        return np.fromfile(self.file, np.float64)


def plan(recipe: Sweep, out: Path) -> tuple[list[Cell], LabelledSet]:
    """Every cell, and the images on which each is scored. No cell is run."""
    whole, name, data = recipe.data.read(), recipe.finding, recipe.data
    if data.train == data.validation:
        raise RecipeError("`train` and `validation` must be different splits")
    learners = (*recipe.frozen, *recipe.tuned)
    largest = max((learner.preprocess for learner in learners), key=lambda p: p.side)
    squares = divided(
        Squares.read(whole.known(name), largest, out / "squares", data.seen), [name], recipe.seed
    )
    train, held = squares.split(data.train), squares.split(data.validation)
    for part, split in ((train, data.train), (held, data.validation)):
        with naming(f"{whole.source}, split {split!r}"):
            require_both_classes(name, part.labelled.column(name))
    (out / "cells").mkdir(exist_ok=True)
    return list(_cells(recipe, train, held, out)), held.labelled


def run(cells: list[Cell], workers: Executor) -> None:
    """Run those cells, saving each as it ends."""
    jobs: dict[Future[Array], Cell] = {}

    def save(ended: Iterable[Future[Array]]) -> None:
        for job in ended:
            write_whole(jobs.pop(job).file, job.result().tobytes())

    try:
        for cell in progress(cells, "Starting cells"):
            jobs[workers.submit(cell.prepare())] = cell
            save([job for job in jobs if job.done()])
        save(progress(as_completed(list(jobs)), "Cells", len(jobs)))
    finally:
        for job in jobs:
            job.cancel()


def _cells(recipe: Sweep, train: Squares, held: Squares, out: Path) -> Iterator[Cell]:
    labels = train.labelled.column(recipe.finding)

    def runs(repeats: int, *learner: object) -> Iterator[tuple[int, Rows, int, Path]]:
        shared = fingerprint(learner, held.digest)
        for repeat in range(repeats):
            seed = recipe.seed * 1000 + repeat
            for size, rows in _draws(recipe, labels, seed).items():
                key = fingerprint(shared, train.take(rows.tolist()).digest, labels[rows], seed)
                yield size, rows, seed, out / "cells" / key

    def frozen(learner: Extractor, kind: Classifier, rows: Rows, seed: int) -> Callable[[], Array]:
        parts = (train.take(rows.tolist()), held)
        taught, tested = (features(learner, part, out / "features", exact=False) for part in parts)
        return functools.partial(_classify, kind, taught, labels[rows], seed, tested)

    def tuned(network: Network, rows: Rows, seed: int) -> Callable[[], Array]:
        return functools.partial(_fine_tune, network, train.take(rows.tolist()), seed, held)

    for extractor in recipe.frozen:
        for kind in extractor.classifiers:
            curve = f"{extractor.name}, {kind}"
            for size, rows, seed, file in runs(recipe.repeats, _fields(extractor, Extractor), kind):
                yield Cell(
                    curve, size, file, functools.partial(frozen, extractor, kind, rows, seed)
                )
    for learner in recipe.tuned:
        for epochs in learner.epochs:
            fields = _fields(learner, Schedule)
            network = Network(**fields, name="cell", findings=(recipe.finding,), epochs=epochs)
            for size, rows, seed, file in runs(learner.repeats or recipe.repeats, network):
                prepare = functools.partial(tuned, network, rows, seed)
                yield Cell(f"{learner.name}, {epochs} epochs", size, file, prepare)


def _draws(recipe: Sweep, labels: Array, seed: int) -> dict[int, Rows]:
    """The training rows at each size. Each draw holds the smaller ones, and both classes.

    A size beyond what there is becomes all there is.
    """
    order = np.random.default_rng(seed).permutation(len(labels))
    classes = [order[labels[order] == label] for label in (1, 0)]
    most = min(map(len, classes)) if recipe.balanced else len(labels)
    draws = {}
    for size in sorted({min(size, most) for size in recipe.sizes}):
        positives = min(max(1, round(size * labels.mean())), size - 1)
        counts = (size, size) if recipe.balanced else (positives, size - positives)
        draws[size] = np.concatenate([rows[:n] for rows, n in zip(classes, counts, strict=True)])
    return draws


def _fields(table: msgspec.Struct, kind: type[msgspec.Struct]) -> dict[str, Any]:
    return {name: getattr(table, name) for name in kind.__struct_fields__}


def _classify(kind: Classifier, taught: Table, labels: Array, seed: int, tested: Table) -> Array:
    return classifiers.scores(classifiers.fit_head(kind, taught, labels, seed), tested)


def _fine_tune(recipe: Network, train: Squares, seed: int, held: Squares) -> Array:
    network = networks.build(recipe, 1)
    network.load_state_dict(supervised.fit(recipe, train, seed))
    with networks.fast_arithmetic():
        return networks.run(network, held, recipe.preprocess)[:, 0].astype(np.float64)
