"""Screen fundus photographs. Exits 0 if every input got a result, and 1 if some got an error."""

import argparse
import itertools
import os
import sys
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from eyedge.cli.formats import FORMATS, HASH, Extras
from eyedge.cli.options import add_disc_crops_option, add_runner_options
from eyedge.cli.resume import content_hash, keep_finished
from eyedge.errors import EyedgeError
from eyedge.imaging.encode import save_picture
from eyedge.imaging.files import unique_stem, walk_images
from eyedge.runtime import memory
from eyedge.screening import Examination, Screener

_MANY_FILES = 10
_LOOK_AHEAD = 10_000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a photograph, or a folder")
    add_runner_options(parser)
    parser.add_argument("--format", choices=FORMATS, help="default: table, or --out's suffix")
    parser.add_argument("--out", type=Path, metavar="FILE", help="a new .jsonl or .csv file")
    parser.add_argument(
        "--resume", action="store_true", help="skip the unchanged files that have a result in --out"
    )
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
    kind, out = _format(arguments), arguments.out
    files = _expand(arguments.paths)
    first = list(itertools.islice(files, _LOOK_AHEAD))
    files = itertools.chain(first, files)
    decisions: Counter[str] = Counter()
    for folder in filter(None, (arguments.heatmaps, arguments.discs)):
        folder.mkdir(parents=True, exist_ok=True)
    chosen = arguments.pack, arguments.backend, arguments.precision, arguments.disc_crops
    memory.share_arenas()
    with ExitStack() as stack:
        screener = stack.enter_context(Screener(*chosen, bulk=len(first) >= _MANY_FILES))
        if out:
            stack.enter_context(_writing(out))
        if arguments.resume and out.exists():
            files = keep_finished(out, kind, screener.pack, files)
        stream = stack.enter_context(out.open("a", encoding="utf-8")) if out else sys.stdout
        output = FORMATS[kind](stream, screener, first, hashed=bool(out))
        if not (out and stream.tell()):
            output.begin()
        hashes: deque[str | None] = deque()
        files = _hashing(files, hashes) if out else files
        examined = stack.enter_context(closing(screener.examine_many(files)))
        for each in _with_bar(examined, len(first)):
            decisions[each.result.decision] += 1
            extras = _extras(each, arguments.heatmaps, arguments.discs)
            output.write(each.result, extras | ({HASH: hashes.popleft()} if out else {}))
            stream.flush()
        output.end(decisions)
    return 1 if decisions["error"] else 0


def _format(arguments: argparse.Namespace) -> str:
    if not all(arguments.paths):
        raise EyedgeError("a PATH is empty")
    if (out := arguments.out) is None:
        if arguments.resume:
            raise EyedgeError("--resume needs the --out of the run to take up")
        return str(arguments.format or "table")
    if (kind := arguments.format or out.suffix.lower()[1:]) not in ("jsonl", "csv"):
        raise EyedgeError(f"{out}: --out takes a .jsonl or .csv file")
    if out.exists() and not arguments.resume:
        raise EyedgeError(f"{out}: exists. Name another, or add --resume to go on with it")
    return str(kind)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """The error of a failed write does not say which file it was."""
    try:
        yield
    except OSError as error:
        raise EyedgeError(f"{path}: {error.strerror or error}") from error


def _hashing(files: Iterator[str], hashes: deque[str | None]) -> Iterator[str]:
    """Hash before screening, so that a file replaced meanwhile does not pass for screened."""
    for file in files:
        hashes.append(content_hash(file))
        yield file


def _with_bar(examined: Iterator[Examination], counted: int) -> Iterator[Examination]:
    """Show progress on a terminal, and hide it while each result is written."""
    if counted < _MANY_FILES or not sys.stderr.isatty():
        yield from examined
        return
    from tqdm import tqdm  # a twentieth of start-up

    for each in tqdm(
        examined, total=counted if counted < _LOOK_AHEAD else None, unit="image", leave=False
    ):
        with tqdm.external_write_mode():
            yield each


def _extras(examination: Examination, heatmaps: Path | None, discs: Path | None) -> Extras:
    """Save the pictures that were asked for."""
    stem, extras = unique_stem(examination.result.file or ""), Extras()
    if heatmaps:
        with _writing(heatmaps):
            extras["heatmaps"] = {
                name: str(save_picture(picture, heatmaps / f"{stem}-{name}.png"))
                for name, picture in examination.heatmaps().items()
            }
    if discs:
        extras["disc"] = None
        if (disc := examination.disc) and (crop := examination.disc_crop) is not None:
            with _writing(discs):
                file = save_picture(crop, discs / f"{stem}-disc.png")
            extras["disc"] = disc._asdict() | {"file": str(file)}
    return extras


def _expand(paths: Sequence[str]) -> Iterator[str]:
    """Replace each folder by its photographs. One with none stays, and so gets an error line."""
    for path in paths:
        # Not `Path.is_dir`, which raises for a path that the user may not look into.
        found = map(str, walk_images(Path(path)) if os.path.isdir(path) else [])  # noqa: PTH112
        yield next(found, path)
        yield from found
