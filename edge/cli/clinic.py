"""Serve the screening clinic's web app and its API."""

import argparse
import getpass
import os
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import platformdirs
from pydantic import ValidationError

from eyedge.capture import Feed, Source, open_source
from eyedge.capture.cameras import silence_opencv
from eyedge.capture.folder import WatchedFolder
from eyedge.cli.options import add_runner_options
from eyedge.clinic import demo
from eyedge.clinic.record import accounts
from eyedge.clinic.record.store import DATABASE, Store
from eyedge.clinic.record.workflow import Place
from eyedge.clinic.service import Clinic
from eyedge.clinic.station import Input
from eyedge.clinic.upkeep.backup import restore
from eyedge.clinic.web.app import create_app
from eyedge.clinic.web.server import Listener, Tls
from eyedge.clinic.web.sessions import Sessions
from eyedge.errors import EyedgeError
from eyedge.runtime import memory


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, metavar="FOLDER", help="default: ~/.local/share/eyedge/clinic")
    add("--camera", metavar="SOURCE", help="a live camera, as `eyedge live` takes it")
    add("--watch", type=Path, metavar="FOLDER", help="where a camera puts its photographs")
    add("--demo", action="store_true", help="a simulated camera, and a record that is thrown away")
    add_runner_options(parser, pack=False)
    add("--host", default="127.0.0.1", help="any other address needs TLS (default: %(default)s)")
    add("--port", type=_port, default=8420, help="default: %(default)s")
    add("--tls-cert", type=Path, metavar="FILE", help="a PEM certificate that names this device")
    add("--tls-key", type=Path, metavar="FILE", help="its key")
    add(
        "--idle-minutes",
        type=int,
        choices=range(1, 61),
        default=10,
        metavar="N",
        help="lock a session after 1 to 60 idle minutes (default: %(default)s)",
    )
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--restore", type=Path, metavar="BACKUP", help="make --data from a backup, and exit")
    instead("--install-pack", type=Path, metavar="PACK", help="check and switch to it, and exit")
    instead("--reset-password", metavar="NAME", help="set an account's password, and exit")


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.data or platformdirs.user_data_path("eyedge") / "clinic"
    if arguments.restore:
        made = restore(arguments.restore, _secret("The backup's passphrase: "), folder)
        print(f"Verified {made.files} files, backed up at {made.made_at}, and restored {folder}.")
    elif arguments.install_pack:
        engine = arguments.backend, arguments.precision
        with closing(Clinic(folder, (), *engine, install=arguments.install_pack)) as clinic:
            print(f"{folder} now screens with {clinic.screener.pack.label}.")
    elif arguments.reset_password:
        _reset_password(folder, arguments.reset_password.casefold())
    else:
        _serve(arguments, folder)
    return 0


def _serve(arguments: argparse.Namespace, folder: Path) -> None:
    if bool(arguments.tls_cert) != bool(arguments.tls_key):
        raise EyedgeError("give both --tls-cert and --tls-key")
    if arguments.demo and any(
        (arguments.data, arguments.camera, arguments.watch, arguments.tls_key)
    ):
        raise EyedgeError("--demo is not for real patients: it takes no --data, camera or TLS")
    os.umask(0o077)
    memory.share_arenas()
    silence_opencv()
    tls = Tls(arguments.tls_cert, arguments.tls_key) if arguments.tls_key else None
    listener = Listener(arguments.host, arguments.port, tls)
    with ExitStack() as stack:
        stack.enter_context(listener.socket)
        started: list[Clinic] = []

        def wanted() -> Place | None:
            return next((aim.place for c in started if (aim := c.station.aim)), None)

        if arguments.demo:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="eyedge-demo-")))
        inputs = [demo.simulated_camera(wanted)] if arguments.demo else _inputs(arguments, folder)
        clinic = Clinic(folder, inputs, arguments.backend, arguments.precision)
        started.append(stack.enter_context(closing(clinic)))
        account = demo.furnish(clinic.store) if arguments.demo else None
        app = create_app(clinic, Sessions(60 * arguments.idle_minutes), listener.hosts, account)
        memory.give_back()
        listener.serve(app, clinic, lambda: print(f"The clinic is at {listener.url}", flush=True))


def _inputs(arguments: argparse.Namespace, folder: Path) -> list[Input]:
    def camera() -> Source:
        if not isinstance(source := open_source(arguments.camera, wait=True), Feed):
            source.close()
            raise EyedgeError(
                f"--camera {arguments.camera}: is no camera. For a folder, use --watch."
            )
        return source

    def watched() -> Source:
        return WatchedFolder(arguments.watch, ledger=folder / "watched.sqlite")

    inputs = [Input("live camera", camera, is_video=True)] if arguments.camera else []
    if arguments.watch:
        if folder.resolve().is_relative_to(arguments.watch.resolve()):
            raise EyedgeError(f"{folder}: lies within the watched folder, which eyedge only reads")
        inputs.append(Input("watched folder", watched, is_video=False))
    return inputs


def _reset_password(folder: Path, name: str) -> None:
    if not (folder / DATABASE).exists():
        raise EyedgeError(f"{folder}: holds no clinic")
    try:
        wanted = accounts.AccountChange(password=_secret("The new password: "), active=True)
    except ValidationError:
        raise EyedgeError("a password has 10 to 256 characters") from None
    with closing(Store(folder)) as store, store.change("console") as change:
        if name not in (names := [account.name for account in accounts.everyone(change)]):
            raise EyedgeError(f"no account is called {name!r}; there are {names}")
        accounts.edit(change, name, wanted)
    print(f"The password of {name} has been changed.")


def _secret(prompt: str) -> str:
    """From the terminal without an echo, or else from standard input."""
    return getpass.getpass(prompt) if sys.stdin.isatty() else sys.stdin.readline().rstrip("\r\n")


def _port(text: str) -> int:
    if not 0 <= int(text) <= 65535:
        raise argparse.ArgumentTypeError(f"{text} is not a port")
    return int(text)
