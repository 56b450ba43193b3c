"""Verify a pack, and explain its models, inputs, thresholds, precisions and parity."""

import argparse

from eyedge.cli.options import PACK_HELP
from eyedge.pack import Pack
from eyedge.pack.card import model_card
from eyedge.pack.folder import encode
from eyedge.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pack", nargs="?", metavar="PACK", help=PACK_HELP)
    parser.add_argument("--format", choices=["text", "json"], default="text", help="default: text")


def run(arguments: argparse.Namespace) -> int:
    manifest = Pack(arguments.pack, modality=None).manifest
    if arguments.format == "json":
        print(encode(manifest).decode(), end="")
    else:
        print(*map(printable, model_card(manifest).splitlines()), sep="\n")
    return 0
