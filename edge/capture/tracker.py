"""Follow one eye at a time through the frames, and decide when to capture it.

Time is the frames' own, so a recording gives the same events at any speed.
"""

import dataclasses
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from eyedge.capture.attempt import TRUSTED_SECONDS, Attempt, Chosen
from eyedge.capture.contract import Arrival, Frame, Still
from eyedge.capture.events import Captured, Cause, Cleared, Event, Seen, State
from eyedge.capture.identity import SAME_EYE, Pattern, likeness, vessel_pattern
from eyedge.errors import BackendError, ImageError
from eyedge.imaging import View
from eyedge.screening import Quality, Screener
from eyedge.screening.result import Reason

_LOST_SECONDS = 0.8  # longer than a blink
_GLIMPSE_SECONDS = 1  # a retina seen for less than this was not an attempt
_SHORTEST_RECORDING = 0.2
_TRIGGER_SECONDS = 0.3  # pressing a button shakes the camera, so the best frame after it counts
_SAME_SITTING_SECONDS = 120
_MOVING = 0.6  # field diameters a second


@dataclass(frozen=True)
class Policy:
    """When to capture.

    Attributes:
        auto: capture without a trigger.
        steady: for how many seconds the view must be good.
        keep: the most frames to fuse.
        patience: after how many seconds a view that stays poor gets a result.
        attempts: after how many ungradable results in a row the eye is referred.
    """

    auto: bool = True
    steady: float = 0.7
    keep: int = 6
    patience: float = 10
    attempts: int = 3

    def __post_init__(self) -> None:
        if not (0 < self.steady < self.patience and self.keep >= 1 and self.attempts >= 1):
            raise ValueError("needs 0 < steady < patience, and keep and attempts of 1 or more")


class Tracker:
    """Turns frames and stills into events."""

    def __init__(self, screener: Screener, policy: Policy) -> None:
        self._screener, self._policy = screener, policy
        self._attempt: Attempt | None = None
        self._pattern: Pattern | None = None
        self._triggered = self._held = self._shown = self._failing = False
        self._last_retina = self._last_recognised = self._last_result = -math.inf
        self._last_centre: tuple[float, complex] | None = None
        self._retakes = 0

    def frame(self, frame: Frame, dropped: int, triggered: bool) -> Iterator[Event]:
        """Gate a frame, and capture if the moment has come."""
        try:
            quality, view = self._screener.gate(frame.pixels)
        except BackendError as error:
            yield from self.clear("error")
            if not self._failing:
                yield self._captured([Chosen(frame, self._screener.failure(frame.pixels, error))])
            self._failing, self._shown = True, False
            return
        self._failing = False
        quality = self._with_motion(frame, quality, view)
        if triggered:
            yield from self.clear("requested")
            self._triggered = True
        yield from self._follow(frame, quality, view)
        if attempt := self._attempt:
            attempt.add(frame, quality, self._policy.steady if self._policy.auto else math.inf)
            if self._is_due(attempt, frame):
                yield from self._conclude()
        state: State = "holding" if quality.gradable else "aiming"
        steady = self._attempt.steady if self._attempt else 0
        yield Seen(
            frame,
            _since(frame),
            dropped,
            state="captured" if self._held else state if quality.shows_retina else "searching",
            progress=1.0 if self._held else min(1.0, round(steady / self._policy.steady, 3)),
            quality=quality,
            box=view.box if view and quality.shows_retina else None,
        )

    def still(self, still: Still) -> Iterator[Event]:
        """Screen a photograph alone. Nothing says that the next one is of the same eye."""
        if isinstance(still.content, ImageError):
            examination = self._screener.failure(still.path, still.content)
        else:
            examination = self._screener.examine(still.content)
        yield self._captured([Chosen(still, examination)])

    def finish(self) -> Iterator[Event]:
        """Decide on what has been seen, since no more frames will come."""
        attempt = self._attempt
        if attempt and (self._triggered or self._policy.auto * attempt.seen >= _SHORTEST_RECORDING):
            yield from self._conclude()

    def clear(self, cause: Cause) -> Iterator[Event]:
        """Forget the eye in view, and withdraw its result."""
        self._attempt = self._pattern = None
        self._triggered = self._held = False
        if self._shown:
            self._shown = False
            yield Cleared(cause)

    def next_eye(self) -> Iterator[Event]:
        """As `clear`, and with a full allowance of retakes."""
        self._retakes = 0
        return self.clear("requested")

    def _follow(self, frame: Frame, quality: Quality, view: View | None) -> Iterator[Event]:
        """Start afresh if the view has been lost, or is of another eye."""
        if frame.seconds - self._last_retina > _LOST_SECONDS and not self._triggered:
            if self._attempt and self._policy.auto and self._attempt.seen >= _GLIMPSE_SECONDS:
                yield from self._conclude()
            yield from self.clear("lost_view")
        unrecognised = frame.seconds - self._last_recognised > TRUSTED_SECONDS
        if self._held and self._pattern is not None and unrecognised:
            yield from self.clear("lost_view")
        if quality.shows_retina:
            self._last_retina = frame.seconds
        if quality.gradable and view:
            pattern, known = vessel_pattern(view.pixels), self._pattern
            if self._held if known is None else likeness(known, pattern) < SAME_EYE:
                triggered = self._triggered
                yield from self.clear("new_eye")
                self._triggered = triggered
            self._pattern, self._last_recognised = pattern, frame.seconds
        wanted = self._triggered or (quality.shows_retina and self._policy.auto)
        if self._attempt is None and wanted and not self._held:
            self._attempt = Attempt(self._screener, self._policy.keep, frame.seconds)

    def _is_due(self, attempt: Attempt, frame: Frame) -> bool:
        limit = _TRIGGER_SECONDS if self._triggered else self._policy.patience
        waited = frame.seconds - attempt.start >= limit
        if waited and not self._triggered and attempt.seen < _GLIMPSE_SECONDS:
            self._attempt = None
            return False
        return waited or attempt.is_ready(frame, self._policy.steady)

    def _conclude(self) -> Iterator[Event]:
        assert self._attempt is not None
        chosen, self._attempt, self._triggered = self._attempt.chosen(self._triggered), None, False
        if chosen:
            captured = self._captured(chosen)
            self._held = captured.result.decision in ("refer", "no_referral")
            if not captured.result.quality.gradable:
                self._pattern = None  # so that a good view, if one comes, is still captured
            yield captured

    def _captured(self, chosen: list[Chosen]) -> Captured:
        """Fuse the frames, and refer an eye that has used up its retakes."""
        result = self._screener.fuse([each.examination for each in chosen])
        newest = max((each.frame for each in chosen), key=lambda frame: frame.id)
        if newest.seconds - self._last_result > _SAME_SITTING_SECONDS:
            self._retakes = 0
        self._last_result, self._shown = newest.seconds, True
        attempt = self._retakes + 1
        exhausted = False
        if result.quality.shows_retina:
            exhausted = result.decision == "retake" and attempt >= self._policy.attempts
            if exhausted:
                result = dataclasses.replace(result, decision="refer")
            self._retakes = attempt if result.decision == "retake" else 0
        return Captured(newest, _since(newest), result, chosen, attempt, exhausted)

    def _with_motion(self, frame: Frame, quality: Quality, view: View | None) -> Quality:
        """Blur in a field that is seen to move is from the motion."""
        before, self._last_centre = self._last_centre, None
        if view is None:
            return quality
        centre = complex(view.box.x + view.box.width / 2, view.box.y + view.box.height / 2)
        self._last_centre = frame.seconds, centre
        if before and abs(centre - before[1]) > _MOVING * view.diameter * (
            frame.seconds - before[0]
        ):
            reasons: list[Reason] = [
                "motion" if each == "out_of_focus" else each for each in quality.reasons
            ]
            return dataclasses.replace(quality, reasons=reasons)
        return quality


def _since(arrival: Arrival) -> float:
    return 1000 * (time.monotonic() - arrival.arrived)
