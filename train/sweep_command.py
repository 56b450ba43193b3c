"""Draw learning curves: training sizes by epochs by repeats. A second run resumes the first."""

import argparse
import logging
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import threadpoolctl
import torch

from eyedge.errors import EyedgeError
from eyedge.evaluation.subgroups import subgroups
from eyedge.export.recipe_file import add_recipe_arguments, read_recipe
from eyedge.text import printable
from eyedge.train import curves, networks, sweep
from eyedge.train.run_folder import alone_in
from eyedge.train.sweep_recipe import Sweep

_MOST_WORKERS = 4  # each holds a network in training
_log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, help="the folder for cells and report")
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--workers", type=int, help=f"local processes (default: one a core, up to {_MOST_WORKERS})"
    )
    where.add_argument(
        "--cluster", metavar="ADDRESS", help="of a Dask scheduler, as tcp://host:8786"
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.workers is not None and arguments.workers < 1:
        raise EyedgeError("--workers must be 1 or more")
    recipe, out = read_recipe(arguments.recipe, Sweep, arguments.inputs), arguments.out.absolute()
    networks.keep_freed_memory()
    out.mkdir(parents=True, exist_ok=True)
    workers = _cluster(arguments.cluster) if arguments.cluster else _processes(arguments.workers)
    with alone_in(out), workers as executor:
        cells, held = sweep.plan(recipe, out)
        for column in recipe.by:
            subgroups(held, column)  # so that a wrong name is not found only at the end
        waiting = [cell for cell in cells if not cell.file.exists()]
        _log.info("%d of %d cells to run", len(waiting), len(cells))
        sweep.run(waiting, executor)
    found = curves.summarise(recipe, cells, held)
    curves.write_curves(found, out)
    for title, points in found.curves.items():
        print(printable(title), *(f"{point.size:8}  {point.auc}" for point in points), sep="\n")
    print(f"The report is {arguments.out / curves.PAGE}")
    return 0


@contextmanager
def _processes(asked: int | None) -> Iterator[Executor]:
    cores = torch.get_num_threads()
    count = asked or (1 if networks.DEVICE.type == "cuda" else min(cores, _MOST_WORKERS))
    context = multiprocessing.get_context("spawn")  # PyTorch's threads do not survive a fork
    with ProcessPoolExecutor(count, context, _share_cores, (max(1, cores // count),)) as pool:
        try:
            yield pool
        except BrokenExecutor as error:
            raise EyedgeError(
                "a worker was killed, perhaps for want of memory. The finished cells are kept: "
                "run this again with fewer --workers."
            ) from error


def _share_cores(threads: int) -> None:
    networks.keep_freed_memory()
    torch.set_num_threads(threads)
    threadpoolctl.threadpool_limits(threads)


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ModuleNotFoundError as error:
        raise EyedgeError(
            'Dask is not installed. In the eyedge checkout, run: pip install ".[cluster]"'
        ) from error
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise EyedgeError(f"{address}: no Dask scheduler answers there: {error}") from error
    with client:
        if not client.nthreads():
            _log.warning("%s has no workers yet, and the cells will wait for one", address)
        yield client.get_executor(pure=False)
