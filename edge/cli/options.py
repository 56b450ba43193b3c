"""Options that several commands share."""

import argparse

from eyedge.pack import PRECISIONS
from eyedge.runtime import BACKENDS

PACK_HELP = "a pack folder or its zip (default: the bundled pack)"


def add_runner_options(
    parser: argparse.ArgumentParser,
    backend: str = "the fastest that passes the golden check",
    precision: str = "the pack's narrowest, but on a GPU fp16 unless int8 is faster",
    pack: bool = True,
) -> None:
    """Add `--pack`, `--backend` and `--precision`, describing the defaults in these words."""
    if pack:
        parser.add_argument("--pack", help=PACK_HELP)
    parser.add_argument(
        "--backend", choices=["auto", *BACKENDS], default="auto", help=f"default: {backend}"
    )
    parser.add_argument("--precision", choices=PRECISIONS, help=f"default: {precision}")


def add_disc_crops_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--disc-crops", action="store_true", help="the images are crops of the optic disc"
    )
