"""Live capture for a person at a terminal."""

import shutil
import time
from typing import TextIO

from eyedge.capture import CameraState, Captured, Cleared, Ended, Event, Seen
from eyedge.cli.formats import detail
from eyedge.screening import Screener
from eyedge.text import printable

_READABLE_SECONDS = 0.4  # advice stays at least this long
_BAR = 10


def result_line(captured: Captured) -> str:
    """The decision and its grounds."""
    result = captured.result
    grounds = detail(result)
    if captured.out_of_retakes:
        grounds = f"ungradable after {captured.attempt} attempts ({grounds})"
    return f"{result.decision.replace('_', ' ').upper()}: {grounds}"


class Status:
    """Logs results and faults. On a terminal, a last line shows what is in view right now."""

    def __init__(self, out: TextIO, screener: Screener) -> None:
        self._out, self._redraws = out, out.isatty()
        self._advice, self._advised_at = "", -_READABLE_SECONDS
        manifest = screener.pack.manifest
        self._log(f"Pack {screener.pack.label}, on {screener.backend} in {screener.precision}.")
        self._log(f"Screens for: {', '.join(manifest.findings)}.")
        self._log(f"Does not screen for: {', '.join(manifest.not_screened)}.")

    def show(self, event: Event, result: str) -> None:
        """`result` is the line for the eye in view, if it has one."""
        now = time.strftime("%H:%M:%S")
        if isinstance(event, Seen):
            self._coach(event, result)
        elif isinstance(event, Captured):
            frames = ", ".join(str(chosen.frame.id) for chosen in event.chosen)
            self._log(f"{now}  {event.result.file or f'frames {frames}'}  {result}")
        elif isinstance(event, Cleared) and event.cause in ("camera", "error"):
            self._log(f"{now}  The result has been cleared.")
        elif isinstance(event, CameraState):
            self._log(f"{now}  {event.message}")
        elif isinstance(event, Ended):
            self._log(
                f"Results: {event.results}. Frames: {event.frames}. Dropped: {event.dropped}."
            )

    def _coach(self, seen: Seen, result: str) -> None:
        read = seen.frame.seconds - self._advised_at >= _READABLE_SECONDS
        if seen.advice != self._advice and (read or seen.state == "captured"):
            self._advice, self._advised_at = seen.advice, seen.frame.seconds
            if not self._redraws:
                self._log(f"{'':8}  {self._advice}")
        if self._redraws:
            bar = "#" * round(_BAR * seen.progress)
            text = result if seen.state == "captured" else self._advice
            line = f"[{bar:{_BAR}}] {text}  (quality {seen.quality.score:.2f}, "
            line += f"{seen.latency_ms:.0f} ms, {seen.dropped} dropped)"
            line = printable(line)[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line}\x1b[K", end="", file=self._out, flush=True)

    def _log(self, line: str) -> None:
        print("\r\x1b[K" * self._redraws + printable(line), file=self._out, flush=True)
