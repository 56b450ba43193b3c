"""One try at photographing one eye: its best frames so far, and how steady the view has been."""

from typing import NamedTuple

from eyedge.capture.contract import Frame, Still
from eyedge.screening import Examination, Quality, Screener

_DISTINCT_SECONDS = 0.09  # frames nearer together than this share their faults
_BETTER_BY = 0.02  # for a frame to be worth the detectors when it only replaces another
_NEAR_THE_BEST = 0.85  # of the best frame's merit
TRUSTED_SECONDS = 2  # without a gradable frame, after which it may be another eye in view
_BEYOND_CHANCE = 3  # good frames
_LONGEST_STEP = 0.25  # seconds that one frame can vouch for


class Chosen(NamedTuple):
    """A frame or photograph that a result rests on."""

    frame: Frame | Still
    examination: Examination


def merit(quality: Quality) -> float:
    """What frames are ranked by."""
    return quality.score * (1 if quality.sharpness is None else quality.sharpness)


class _Kept(NamedTuple):
    merit: float
    chosen: Chosen


class Attempt:
    """`seen` and `steady` are in seconds."""

    def __init__(self, screener: Screener, keep: int, start: float) -> None:
        self._screener, self._keep = screener, keep
        self.start = self._last = self._last_good = start
        self.seen = self.steady = 0.0
        self._kept: list[_Kept] = []
        self._best_poor: tuple[float, Frame] | None = None

    def add(self, frame: Frame, quality: Quality, steady_after: float) -> None:
        """Note a frame, and run the detectors on it if it is among the best."""
        step, self._last = min(frame.seconds - self._last, _LONGEST_STEP), frame.seconds
        self.seen += step * quality.shows_retina
        worth = merit(quality)
        if not quality.gradable:
            self.steady = max(0, self.steady - step)
            if frame.seconds - self._last_good > TRUSTED_SECONDS:
                self._kept.clear()
            rank = worth + quality.shows_retina + (quality.reasons[0] != "too_small")
            if self._best_poor is None or rank >= self._best_poor[0]:
                self._best_poor = rank, frame
            return
        self._last_good = frame.seconds
        # While the view is still coming into focus, a better frame is on its way.
        improving = worth > max((kept.merit for kept in self._kept), default=1) + _BETTER_BY
        self.steady += step / 2 if improving else step
        rival = self._rival(frame)
        if rival is None or worth > rival.merit + _BETTER_BY or self.steady >= steady_after:
            if rival is not None and worth < _NEAR_THE_BEST * rival.merit:
                return
            examination = self._screener.examine(frame.pixels)
            if examination.result.quality.gradable or examination.result.error:
                self._replace(rival, _Kept(worth, Chosen(frame, examination)))

    def is_ready(self, frame: Frame, steady_after: float) -> bool:
        """Whether the view has been good for long enough, and `frame` is among the chosen."""
        return self.steady >= steady_after and any(c.frame is frame for c in self._good())

    def chosen(self, triggered: bool) -> list[Chosen]:
        """The frames to decide on, best first: the good ones, or else the least poor."""
        # Of hundreds of frames of an ungradable eye, one or two will pass the gate by chance.
        enough = len(self._kept) >= (1 if triggered else min(self._keep, _BEYOND_CHANCE))
        if enough or self._best_poor is None or any(map(_is_confident, self._kept)):
            return self._good()
        frame = self._best_poor[1]
        return [Chosen(frame, self._screener.examine(frame.pixels))]

    def _good(self) -> list[Chosen]:
        ranked = sorted(self._kept, key=lambda kept: -kept.merit)
        return [
            kept.chosen
            for kept in ranked
            if kept.merit >= _NEAR_THE_BEST * ranked[0].merit or _is_confident(kept)
        ]

    def _rival(self, frame: Frame) -> _Kept | None:
        """The kept frame that this one would have to beat."""
        for kept in self._kept:
            if frame.seconds - kept.chosen.frame.seconds < _DISTINCT_SECONDS:
                return kept
        if len(self._kept) < self._keep:
            return None
        return min(self._kept, key=lambda kept: (_is_confident(kept), kept.merit))

    def _replace(self, old: _Kept | None, new: _Kept) -> None:
        if old and _is_confident(old) and not _is_confident(new):
            return
        self._kept = [*(kept for kept in self._kept if kept is not old), new]


def _is_confident(kept: _Kept) -> bool:
    return any(finding.confident for finding in kept.chosen.examination.result.findings.values())
