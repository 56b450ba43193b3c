"""The `eyedge` command. A subcommand's module is imported only when it is called."""

import argparse
import importlib
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import NamedTuple

from eyedge.errors import EyedgeError


class Command(NamedTuple):
    """`module` offers `configure(parser)`, and `run(arguments)` giving the exit status."""

    module: str
    summary: str
    extra: str | None = None


COMMANDS = {
    "screen": Command("eyedge.cli.screen", "screen photographs, or folders of them"),
    "live": Command("eyedge.cli.live", "screen from a camera, video, stream or watched folder"),
    "clinic": Command("eyedge.cli.clinic", "serve the operator's web app"),
    "oct": Command("eyedge.cli.oct", "measure OCT scans of the optic nerve head"),
    "doctor": Command("eyedge.cli.doctor", "check this device, and say which back end will serve"),
    "bench": Command("eyedge.evaluation.speed.command", "time this device, and check its parity"),
    "inspect": Command("eyedge.cli.inspect", "explain a pack"),
    "build": Command("eyedge.cli.build", "build a pack's engines, and show each layer's precision"),
    "parity": Command("eyedge.calibration.parity_command", "check that this device keeps parity"),
    "calibrate": Command("eyedge.calibration.site_command", "fit a pack to a site's own labels"),
    "sign": Command("eyedge.cli.sign", "sign a pack as its publisher"),
    "export": Command("eyedge.export.command", "make a pack from a recipe", "export"),
    "evaluate": Command("eyedge.evaluation.command", "measure a pack against labels", "evaluate"),
    "train": Command("eyedge.train.command", "train networks, or add a finding to a pack", "train"),
    "sweep": Command("eyedge.train.sweep_command", "draw learning curves", "train"),
}
WRONG_CALL = 2


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="eyedge", description="Offline eye screening.")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        subparsers.add_parser(name, help=command.summary, add_help=False)
    name = parser.parse_args(words[:1]).command

    logging.basicConfig(format="%(message)s")
    logging.getLogger("eyedge").setLevel(logging.INFO)
    # Unwinding, as for Ctrl-C, removes scratch files and releases the GPU.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        return _run(name, words[1:])
    except BrokenPipeError:
        # The interpreter flushes stdout as it exits, and would complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (EyedgeError, OSError) as error:
        print(f"eyedge {name}: {error}", file=sys.stderr)
        return WRONG_CALL
    except KeyboardInterrupt:
        return 130
    finally:
        signal.signal(signal.SIGTERM, before)


def _run(name: str, words: list[str]) -> int:
    command = COMMANDS[name]
    try:
        module = importlib.import_module(command.module)
    except ModuleNotFoundError as error:
        remedy = (
            f'In the eyedge checkout, run: pip install ".[{command.extra}]"'
            if command.extra
            else "Run `eyedge doctor` for the remedy."
        )
        raise EyedgeError(f"{error.name} is not installed. {remedy}") from error
    parser = argparse.ArgumentParser(prog=f"eyedge {name}", description=module.__doc__)
    module.configure(parser)
    return int(module.run(parser.parse_intermixed_args(words)))
