"""A runner that is opened again when it fails, as after a GPU fault."""

import logging
import math
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from eyedge.errors import BackendError, EyedgeError
from eyedge.pack import Pack, Precision
from eyedge.runtime.base import Runner
from eyedge.runtime.select import open_runner

_log = logging.getLogger(__name__)
_T = TypeVar("_T")
_REOPEN_SECONDS = 5


class Serving:
    """The arguments are `open_runner`'s, so only `auto` may move to another back end."""

    def __init__(self, pack: Pack, backend: str, precision: Precision | None, lanes: int) -> None:
        self._wanted = pack, backend, precision, lanes
        self.runner, self.precision = open_runner(*self._wanted)
        self._lock, self._not_before = threading.Lock(), 0.0

    def call(self, work: Callable[[Runner], _T]) -> _T:
        """Do `work`, and after a fault once more, on a runner that has passed the golden check."""
        runner = self.runner
        try:
            return work(runner)
        except BackendError as error:
            if not self._replace(runner, error):
                raise
        return work(self.runner)

    def close(self) -> None:
        with self._lock:
            self._not_before = math.inf
            self.runner.close()

    def _replace(self, failed: Runner, cause: BackendError) -> bool:
        with self._lock:
            if self.runner is failed and time.monotonic() >= self._not_before:
                _log.warning("Opening the back end again, since %s", cause)
                try:
                    failed.close()  # first, since a Jetson has no memory for two
                except Exception as error:  # noqa: BLE001 - a dead GPU refuses to free anything
                    _log.warning("It did not close cleanly: %s", error)
                try:
                    self.runner, self.precision = open_runner(*self._wanted)
                except EyedgeError as error:
                    _log.warning("It did not open: %s", error)
                self._not_before = time.monotonic() + _REOPEN_SECONDS
            return self.runner is not failed
