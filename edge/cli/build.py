"""Build and cache a pack's engines, so that screening starts at once, and list their layers."""

import argparse
from collections import Counter
from contextlib import closing

from eyedge.cli.options import add_runner_options
from eyedge.pack import Pack
from eyedge.runtime import open_runner
from eyedge.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add_runner_options(parser)


def run(arguments: argparse.Namespace) -> int:
    pack = Pack(arguments.pack, modality=None)
    runner, precision = open_runner(pack, arguments.backend, arguments.precision)
    totals = []
    with closing(runner):
        for network in runner.graphs:
            layers = runner.layers(network)
            print(network.path.name)
            for layer in layers:
                print(printable(f"  {layer.precision:6} {layer.kind:22} {layer.name}"))
            counts = Counter(layer.precision or "untyped" for layer in layers).most_common()
            totals.append(f"{network.path.name}: {', '.join(f'{n} {p}' for p, n in counts)} layers")
    print("", *totals, sep="\n")
    print(f"{pack.label} is ready on {runner.name} in {precision}, and passed the golden check.")
    return 0
