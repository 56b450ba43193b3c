"""Sign a pack folder, and print the public key that a clinic pins."""

import argparse
from pathlib import Path

from eyedge.errors import EyedgeError
from eyedge.pack import Pack, signing


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pack", type=Path, metavar="PACK", help="a pack folder")
    parser.add_argument("--key", type=Path, required=True, help="the publisher's private key")
    parser.add_argument("--new", action="store_true", help="make the key first")


def run(arguments: argparse.Namespace) -> int:
    pack = Pack(arguments.pack, modality=None)
    if not arguments.pack.is_dir():
        raise EyedgeError(f"{arguments.pack}: sign the folder, and then zip it")
    if arguments.new:
        signing.new_key(arguments.key)
    print(signing.sign(pack.folder, arguments.key))
    return 0
