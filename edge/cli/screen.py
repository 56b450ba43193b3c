"""Screen fundus photographs. Exits 0 if every input got a result, and 1 if some got an error."""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from eyedge.cli.formats import FORMATS
from eyedge.cli.options import add_runner_options
from eyedge.errors import EyedgeError
from eyedge.imaging import find_images
from eyedge.screening import Screener

_BAR_FROM_FILES = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a photograph, or a folder")
    add_runner_options(parser)
    parser.add_argument("--format", choices=FORMATS, default="table", help="default: table")


def run(arguments: argparse.Namespace) -> int:
    files = list(_expand(arguments.paths))
    decisions: Counter[str] = Counter()
    with Screener(arguments.pack, arguments.backend, arguments.precision) as screener:
        output = FORMATS[arguments.format](sys.stdout, screener, files)
        output.begin()
        hidden = len(files) < _BAR_FROM_FILES or not sys.stderr.isatty()
        results = screener.screen_many(files)
        for result in tqdm(results, total=len(files), unit="image", leave=False, disable=hidden):
            decisions[result.decision] += 1
            with tqdm.external_write_mode():
                output.write(result)
                sys.stdout.flush()
        output.end(decisions)
    return 1 if decisions["error"] else 0


def _expand(paths: Sequence[str]) -> Iterator[str]:
    """Replace each folder by its photographs. One with none stays, and so gets an error line."""
    for path in paths:
        if not path:
            raise EyedgeError("a PATH is empty")
        # Not `Path.is_dir`, which raises for a path that the user may not look into.
        found = find_images(Path(path)) if os.path.isdir(path) else []  # noqa: PTH112
        yield from [str(file) for file in found] or [path]
