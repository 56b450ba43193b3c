"""Measure OCT scans of the optic nerve head. Exits 0 if every input got a result, and else 1."""

import argparse
import csv
import dataclasses
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import numpy as np
from PIL import Image

from eyedge.cli.oct_formats import COLUMNS, describe, flat
from eyedge.cli.options import add_runner_options
from eyedge.errors import EyedgeError
from eyedge.imaging.files import unique_stem
from eyedge.oct.masks import LEGEND
from eyedge.oct.readers import find_examinations
from eyedge.oct.scan import Eye, Given, Pattern
from eyedge.screening.oct_analyser import OctAnalyser
from eyedge.screening.oct_result import OctAnalysis
from eyedge.text import inert, printable

_SCALES = {
    "depth-um": "from one row of a B-scan to the next",
    "across-um": "from one column to the next",
    "between-um": "from one B-scan of a raster to the next",
    "localiser-um": "a pixel of the localiser that locations.json refers to",
    "mm-per-degree": "for .e2e files; 0.29 in an eye of average length",
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="an OCT file, or a folder of those or of B-scans")
    add("--format", choices=["table", "jsonl", "csv"], default="table", help="default: table")
    add("--out", type=Path, metavar="FOLDER", help="save each chart, mask and thickness map")
    add_runner_options(parser)

    add = parser.add_argument_group("where the layers come from").add_argument
    add(
        "--layers",
        choices=["auto", "device", "network"],
        default="auto",
        help="default: the device's if the file has them, and otherwise the network's",
    )
    add("--masks", type=Path, metavar="PATH", help="your own, for one examination")
    add("--legend", type=Path, metavar="FILE", help=f"a table like {LEGEND}, or oct-onh")

    add = parser.add_argument_group("for files that do not say").add_argument
    add("--eye", choices=get_args(Eye))
    add("--pattern", choices=get_args(Pattern))
    for name, meaning in _SCALES.items():
        add(f"--{name}", type=float, metavar="N", help=meaning)


def run(arguments: argparse.Namespace) -> int:
    given = Given(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Given)})
    if not all(arguments.paths):
        raise EyedgeError("a PATH is empty")
    paths = [found for path in arguments.paths for found in find_examinations(Path(path), given)]
    if arguments.masks and (len(paths) > 1 or arguments.layers != "auto"):
        raise EyedgeError("--masks are for one examination, and take the place of --layers")
    if arguments.legend and not arguments.masks:
        raise EyedgeError("--legend explains --masks")
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
    failed = False
    with OctAnalyser(arguments.pack, arguments.backend, arguments.precision) as analyser:
        findings = analyser.pack.manifest.findings
        scores = [f"{name}_{part}" for name in findings for part in ("probability", "positive")]
        columns = [*COLUMNS, *scores, "not_screened"]
        table = csv.DictWriter(sys.stdout, columns, extrasaction="ignore", lineterminator="\n")
        if arguments.format == "csv":
            table.writeheader()
        for path in paths:
            chosen = arguments.layers, arguments.masks, arguments.legend
            for analysis in analyser.analyse(path, given, *chosen):
                result, failed = analysis.result, failed or bool(analysis.result.error)
                saved = dict(_save(analysis, arguments.out)) if arguments.out else {}
                if arguments.format == "jsonl":
                    print(json.dumps(result.to_dict() | saved))
                elif arguments.format == "csv":
                    table.writerow(flat(result))
                else:
                    lines = [*describe(result), *(f"  Saved {file}" for file in saved.values())]
                    print(*map(printable, lines), sep="\n", end="\n\n")
                sys.stdout.flush()
    return int(failed)


def _save(analysis: OctAnalysis, out: Path) -> Iterator[tuple[str, Any]]:
    if analysis.working is None:
        return
    result = analysis.result
    stem = "-".join(filter(None, [unique_stem(result.file), result.series]))
    (chart := out / f"{stem}.png").write_bytes(analysis.chart())
    yield "chart", str(chart)
    if volume := analysis.working.volume:
        np.savetxt(file := out / f"{stem}-rnfl-um.csv", 1000 * volume.map("rnfl"), "%.1f", ",")
        yield "thickness_map", str(file)
    if result.layers == "network":
        (folder := out / f"{stem}-masks").mkdir(exist_ok=True)
        values = np.array([label.value for label in analysis.classes], np.uint8)
        for number, mask in enumerate(analysis.masks):
            Image.fromarray(values[mask]).save(folder / f"{number:04}.png", compress_level=1)
        with (folder / LEGEND).open("w", newline="", encoding="utf-8") as legend:
            rows = [(label.value, inert(label.name)) for label in analysis.classes]
            csv.writer(legend).writerows([("value", "name"), *rows])
        yield "masks", str(folder)
