"""Where a frame's time goes. The pipeline marks its stages, and `eyedge bench` reads them."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, get_args

Stage = Literal["decode", "locate", "resize", "networks", "rest"]
STAGES: tuple[Stage, ...] = get_args(Stage)


class _Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[Stage, float] = defaultdict(float)
        self._current: Stage = "rest"
        self._since = time.perf_counter()

    def switch(self, to: Stage) -> Stage:
        """Charge the time since the last switch, and return the stage that was charged."""
        left, now = self._current, time.perf_counter()
        self.seconds[left] += now - self._since
        self._current, self._since = to, now
        return left


_running: ContextVar[_Stopwatch | None] = ContextVar("stopwatch", default=None)


@contextmanager
def stage(name: Stage) -> Iterator[None]:
    """Mark a block or a function. Time in a stage within it counts only for that one."""
    if (stopwatch := _running.get()) is None:
        yield
        return
    outer = stopwatch.switch(name)
    try:
        yield
    finally:
        stopwatch.switch(outer)


@contextmanager
def timed() -> Iterator[dict[Stage, float]]:
    """This thread's seconds in each stage. Once the block ends, they add up to its time."""
    token = _running.set(stopwatch := _Stopwatch())
    try:
        yield stopwatch.seconds
    finally:
        stopwatch.switch("rest")
        _running.reset(token)
