"""Coach the operator, capture each eye at its best, and screen it.

On a terminal, Enter captures now. Exits 0, or 1 if some result was an error.
"""

import argparse
import json
import os
import re
import signal
import sys
import threading
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from eyedge.capture import Captured, Cleared, Feed, Frame, Live, Policy, Seen, Source, open_source
from eyedge.capture.annotate import AnnotatedVideo
from eyedge.capture.cameras import silence_opencv
from eyedge.capture.sources import FULL_HD, demo_camera
from eyedge.cli.live_status import Status, result_line
from eyedge.cli.options import add_runner_options
from eyedge.errors import EyedgeError
from eyedge.imaging.encode import save_picture
from eyedge.screening import Screener

_DEFAULT = Policy()


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source",
        nargs="?",
        metavar="SOURCE",
        help="a camera's index or /dev path, csi://N, a GStreamer pipeline, an rtsp:// address, "
        "a video, or a folder to watch",
    )
    add("--demo", action="store_true", help="simulate a camera; SOURCE may be a photograph")
    add_runner_options(parser)
    add("--format", choices=["status", "jsonl"], default="status", help="default: status")
    add("--out", type=Path, metavar="FOLDER", help="save each result's frames and heat maps")
    add("--video", type=Path, metavar="FILE", help="write an annotated .mp4 or .avi")
    add("--fast", action="store_true", help="every frame of a video, or a folder once, at speed")
    add("--wait", action="store_true", help="start before the camera or folder is there")
    add("--manual", action="store_true", help="capture only on Enter or SIGUSR1")
    add(
        "--attempts",
        type=int,
        choices=range(1, 10),
        default=_DEFAULT.attempts,
        metavar="N",
        help="refer an eye after N ungradable results in a row (default: %(default)s)",
    )
    add("--size", type=_size, default=FULL_HD, help="to ask a camera for (default: 1920x1080)")
    add("--ledger", type=Path, metavar="FILE", help="where to note a folder's handled files")


def run(arguments: argparse.Namespace) -> int:
    silence_opencv()
    policy = Policy(auto=not arguments.manual, attempts=arguments.attempts)
    with ExitStack() as stack:
        source = stack.enter_context(closing(_source(arguments)))
        screener = Screener(arguments.pack, arguments.backend, arguments.precision)
        stack.enter_context(screener)
        if arguments.out:
            arguments.out.mkdir(parents=True, exist_ok=True)
        video = arguments.video and stack.enter_context(closing(AnnotatedVideo(arguments.video)))
        live = stack.enter_context(Live(source, screener, policy))
        _take_controls(live, stack)
        status = None if arguments.format == "jsonl" else Status(sys.stdout, screener)
        shown, errors = "", 0
        for event in live:
            saved = {}
            if isinstance(event, Captured):
                shown, errors = result_line(event), errors + (event.result.decision == "error")
                saved = _save(event, arguments.out) if arguments.out else {}
            elif isinstance(event, Cleared):
                shown = ""
            elif isinstance(event, Seen) and video:
                video.write(event, shown)
            if status:
                status.show(event, shown)
            else:
                print(json.dumps(event.to_dict() | saved), flush=True)
    return 1 if errors else 0


def _source(arguments: argparse.Namespace) -> Source:
    if arguments.demo:
        return Feed(demo_camera(arguments.source), arguments.fast)
    if arguments.source is None:
        raise EyedgeError("give a SOURCE, or --demo")
    watched = Path(os.path.realpath(arguments.source))
    for output in filter(None, (arguments.out, arguments.video, arguments.ledger)):
        if output.resolve().is_relative_to(watched):
            raise EyedgeError(f"{output}: lies within the source, which eyedge only reads")
    return open_source(
        arguments.source, arguments.fast, arguments.wait, arguments.size, arguments.ledger
    )


def _take_controls(live: Live, stack: ExitStack) -> None:
    """Stop between events, so that no result is half written and no file handled twice."""
    actions = {"SIGINT": live.stop, "SIGTERM": live.stop, "SIGUSR1": live.trigger}
    for name, action in actions.items():
        if number := getattr(signal, name, None):
            before = signal.signal(number, lambda *_, action=action: action())
            stack.callback(signal.signal, number, before)

    def keys() -> None:
        while os.read(sys.stdin.fileno(), 256):
            live.trigger()

    if sys.stdin.isatty() and sys.stdout.isatty():
        threading.Thread(target=keys, name="eyedge-keys", daemon=True).start()


def _save(captured: Captured, out: Path) -> dict[str, Any]:
    folder = out / f"{captured.frame.captured_at:%Y%m%dT%H%M%S%fZ}-{captured.frame.id}"
    folder.mkdir(exist_ok=True)
    saved = {
        "saved_frames": [
            str(save_picture(frame.pixels, folder / f"frame-{frame.id}.png"))
            for frame, _ in captured.chosen
            if isinstance(frame, Frame)
        ],
        "heatmaps": {
            name: str(save_picture(picture, folder / f"heatmap-{name}.png"))
            for name, picture in captured.heatmaps().items()
        },
    }
    (folder / "result.json").write_text(json.dumps(captured.to_dict() | saved) + "\n")
    return saved


def _size(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"([1-9][0-9]{1,3})x([1-9][0-9]{1,3})", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 1920x1080")
    return int(found[1]), int(found[2])
