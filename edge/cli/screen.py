"""Screen fundus photographs. Exits 0 if every input got a result, and 1 if some got an error."""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from eyedge.cli.formats import FORMATS, Extras
from eyedge.cli.options import add_disc_crops_option, add_runner_options
from eyedge.errors import EyedgeError
from eyedge.imaging import find_images
from eyedge.imaging.encode import save_picture
from eyedge.imaging.files import unique_stem
from eyedge.runtime import memory
from eyedge.screening import Examination, Screener

_MANY_FILES = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a photograph, or a folder")
    add_runner_options(parser)
    parser.add_argument("--format", choices=FORMATS, default="table", help="default: table")
    parser.add_argument(
        "--heatmaps",
        nargs="?",
        const=Path("heatmaps"),
        type=Path,
        metavar="FOLDER",
        help="draw the evidence for each positive finding (default folder: heatmaps)",
    )
    parser.add_argument(
        "--discs", type=Path, metavar="FOLDER", help="find each optic disc, and save its crop"
    )
    add_disc_crops_option(parser)


def run(arguments: argparse.Namespace) -> int:
    files = list(_expand(arguments.paths))
    decisions: Counter[str] = Counter()
    for folder in filter(None, (arguments.heatmaps, arguments.discs)):
        folder.mkdir(parents=True, exist_ok=True)
    chosen = arguments.pack, arguments.backend, arguments.precision, arguments.disc_crops
    memory.share_arenas()
    with Screener(*chosen, bulk=len(files) >= _MANY_FILES) as screener:
        output = FORMATS[arguments.format](sys.stdout, screener, files)
        output.begin()
        examined = screener.examine_many(files)
        for each in _with_bar(examined, len(files)):
            decisions[each.result.decision] += 1
            extras = _extras(each, arguments.heatmaps, arguments.discs)
            output.write(each.result, extras)
            sys.stdout.flush()
        output.end(decisions)
    return 1 if decisions["error"] else 0


def _with_bar(examined: Iterator[Examination], total: int) -> Iterator[Examination]:
    """Show progress on a terminal, and hide it while each result is written."""
    if total < _MANY_FILES or not sys.stderr.isatty():
        yield from examined
        return
    from tqdm import tqdm  # a twentieth of start-up

    for each in tqdm(examined, total=total, unit="image", leave=False):
        with tqdm.external_write_mode():
            yield each


def _extras(examination: Examination, heatmaps: Path | None, discs: Path | None) -> Extras:
    """Save the pictures that were asked for."""
    stem, extras = unique_stem(examination.result.file or ""), Extras()
    if heatmaps:
        extras["heatmaps"] = {
            name: str(save_picture(picture, heatmaps / f"{stem}-{name}.png"))
            for name, picture in examination.heatmaps().items()
        }
    if discs:
        extras["disc"] = None
        if (disc := examination.disc) and (crop := examination.disc_crop) is not None:
            file = save_picture(crop, discs / f"{stem}-disc.png")
            extras["disc"] = disc._asdict() | {"file": str(file)}
    return extras


def _expand(paths: Sequence[str]) -> Iterator[str]:
    """Replace each folder by its photographs. One with none stays, and so gets an error line."""
    for path in paths:
        if not path:
            raise EyedgeError("a PATH is empty")
        # Not `Path.is_dir`, which raises for a path that the user may not look into.
        found = find_images(Path(path)) if os.path.isdir(path) else []  # noqa: PTH112
        yield from [str(file) for file in found] or [path]
