"""Who is signed in, and who has guessed too often. Neither outlives the process."""

import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus

from eyedge.clinic.refusal import RefusedError
from eyedge.clinic.words import later

_FREE_GUESSES = {"account": 5, "address": 20}  # a whole clinic shares the device's own address
_FIRST_WAIT, _LONGEST_WAIT, _FORGOTTEN_AFTER = 15, 900, 3600  # seconds
_MOST_REMEMBERED = 10_000


@dataclass
class Session:
    name: str
    used: float
    token: str = field(default_factory=secrets.token_urlsafe)
    csrf: str = field(default_factory=secrets.token_urlsafe)


class Sessions:
    """A session ends after `idle` seconds in which its user did nothing."""

    def __init__(self, idle: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.idle, self._clock = idle, clock
        self._open: dict[str, Session] = {}
        self._guesses: OrderedDict[tuple[str, str], tuple[int, float]] = OrderedDict()
        self._lock = threading.Lock()

    def guess(self, name: str, address: str) -> None:
        """Count a try at a password before it is checked, so that parallel tries gain nothing."""
        now, keys = self._clock(), (("account", name), ("address", address))
        with self._lock:
            counts = {}
            for key in keys:
                count, last = self._guesses.get(key, (0, now))
                counts[key] = count = count * (now - last < _FORGOTTEN_AFTER)
                beyond = min(count - _FREE_GUESSES[key[0]], 10)
                wait = last + min(_FIRST_WAIT * 2**beyond, _LONGEST_WAIT) - now
                if beyond >= 0 and wait > 0:
                    message = later("Too many wrong passwords. Try again in %(seconds)d seconds.")
                    status = HTTPStatus.TOO_MANY_REQUESTS
                    raise RefusedError("throttled", message, status, seconds=wait + 1)
            for key, count in counts.items():
                self._guesses[key] = count + 1, now
                self._guesses.move_to_end(key)
            while len(self._guesses) > _MOST_REMEMBERED:
                self._guesses.popitem(last=False)

    def begin(self, name: str, address: str) -> Session:
        """After the right password."""
        session = Session(name, self._clock())
        with self._lock:
            self._guesses.pop(("account", name), None)
            count, last = self._guesses.get(("address", address), (1, 0))
            self._guesses["address", address] = max(0, count - 1), last
            self._open = {token: s for token, s in self._open.items() if self.left(s) > 0}
            self._open[session.token] = session
        return session

    def find(self, token: str, touch: bool) -> Session | None:
        session = self._open.get(token)
        if session is None or self.left(session) <= 0:
            return None
        if touch:
            session.used = self._clock()
        return session

    def left(self, session: Session) -> float:
        """The seconds until it locks."""
        return session.used + self.idle - self._clock()

    def end(self, session: Session) -> None:
        with self._lock:
            self._open.pop(session.token, None)

    def end_all(self, name: str, but: Session | None = None) -> None:
        with self._lock:
            self._open = {t: s for t, s in self._open.items() if s.name != name or s is but}
