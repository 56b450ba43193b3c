"""What a source gives the live loop, and what a camera gives a source."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Literal, NamedTuple

from eyedge.errors import ImageError
from eyedge.imaging import Pixels
from eyedge.imaging.decode import ImageFile

Fault = Literal["disconnected", "frozen", "black"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Arrival:
    """`id` counts from 0 and skips what was dropped. `seconds` is on the source's own clock."""

    id: int
    seconds: float
    captured_at: datetime = field(default_factory=lambda: datetime.now(timezone.utc))
    arrived: float = field(default_factory=time.monotonic)


@dataclass(frozen=True, eq=False, kw_only=True)
class Frame(Arrival):
    """One picture of a video."""

    pixels: Pixels


@dataclass(frozen=True, eq=False, kw_only=True)
class Still(Arrival):
    """A photograph that the camera has finished writing, or why it cannot be read.

    `appeared` is the monotonic time at which it was first seen. It is None for one that came with
    others, or with its drive, and so may have been taken at any time.
    """

    path: Path
    appeared: float | None
    content: ImageFile | ImageError


class Condition(NamedTuple):
    """A source has stopped working, or works again."""

    state: Fault | Literal["ok"]
    message: str


class Source(ABC):
    """Where the live loop reads from."""

    dropped = 0

    @abstractmethod
    def read(self, timeout: float) -> Frame | Still | Condition | None:
        """Wait up to `timeout` seconds for the next item. Raise EOFError if none will follow."""

    def acknowledge(self) -> None:  # noqa: B027 - only a source that remembers needs it
        """Note that the last item has been dealt with."""

    @abstractmethod
    def close(self) -> None:
        """Let go of the device or folder."""


class Camera(ABC):
    """A device that makes frames. `Feed` turns it into a source, and calls it from one thread.

    A `recorded` camera has an end and its own timestamps, and is never reconnected.
    """

    name: str
    recorded = False

    @abstractmethod
    def open(self) -> None:
        """Connect, or raise SourceError."""

    @abstractmethod
    def read(self) -> tuple[Pixels, float] | None:
        """Return a new RGB array and its time in seconds, or None if there are no more."""

    @abstractmethod
    def close(self) -> None:
        """Disconnect. It may be opened again."""
