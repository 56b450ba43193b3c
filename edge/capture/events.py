"""What the live loop reports. Each event's `to_dict` is its JSON line."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from eyedge.capture.attempt import Chosen
from eyedge.capture.contract import Arrival, Fault, Frame
from eyedge.imaging import Pixels
from eyedge.imaging.fundus import Box
from eyedge.screening import Quality, Result
from eyedge.screening.result import ADVICE

GOOD, CAPTURED = "Good: hold still", "Captured: lower the camera"
State = Literal["searching", "aiming", "holding", "captured"]
Cause = Literal["lost_view", "new_eye", "camera", "error", "requested"]


@dataclass(frozen=True)
class Seen:
    """A frame has been gated. `progress` reaches 1 as the view is captured."""

    frame: Frame
    latency_ms: float
    dropped: int
    state: State
    progress: float
    quality: Quality
    box: Box | None

    @property
    def advice(self) -> str:
        """What the operator should do now."""
        if self.state == "captured":
            return CAPTURED
        return ADVICE[self.quality.reasons[0]] if self.quality.reasons else GOOD

    def to_dict(self) -> dict[str, Any]:
        return _head("frame", self.frame, self.latency_ms) | {
            "dropped": self.dropped,
            "state": self.state,
            "progress": self.progress,
            "quality": asdict(self.quality),
            "advice": self.advice,
            "box": self.box._asdict() if self.box else None,
        }


@dataclass(frozen=True)
class Captured:
    """A result. `frame` is the newest of the `chosen`, which are listed best first.

    `out_of_retakes` says that the eye is referred because it stayed ungradable.
    """

    frame: Arrival
    latency_ms: float
    result: Result
    chosen: list[Chosen]
    attempt: int
    out_of_retakes: bool

    def heatmaps(self) -> dict[str, Pixels]:
        """The evidence for each positive finding, on the frame in which it scored highest."""
        examinations = [chosen.examination for chosen in self.chosen]
        positive = [name for name, finding in self.result.findings.items() if finding.positive]
        clearest = {
            name: max(examinations, key=lambda each: each.result.findings[name].probability)
            for name in positive
        }
        return {
            name: picture
            for examination in examinations
            for name, picture in examination.heatmaps(
                name for name in positive if clearest[name] is examination
            ).items()
        }

    def to_dict(self) -> dict[str, Any]:
        return {
            **_head("result", self.frame, self.latency_ms),
            **self.result.to_dict(),
            "frames": [chosen.frame.id for chosen in self.chosen],
            "attempt": self.attempt,
            "out_of_retakes": self.out_of_retakes,
        }


@dataclass(frozen=True)
class Cleared:
    """The last result no longer belongs to what is in view, and must leave the screen."""

    cause: Cause

    def to_dict(self) -> dict[str, Any]:
        return {"event": "cleared", **asdict(self)}


@dataclass(frozen=True)
class CameraState:
    """The source has stopped working, or works again."""

    state: Fault | Literal["ok"]
    message: str

    def to_dict(self) -> dict[str, Any]:
        return {"event": "camera", **asdict(self)}


@dataclass(frozen=True)
class Ended:
    """The source has run out, or the loop was stopped."""

    frames: int
    dropped: int
    results: int

    def to_dict(self) -> dict[str, Any]:
        return {"event": "end", **asdict(self)}


Event = Seen | Captured | Cleared | CameraState | Ended


def _head(event: str, frame: Arrival, latency_ms: float) -> dict[str, Any]:
    return {
        "event": event,
        "frame_id": frame.id,
        "captured_at": frame.captured_at.isoformat(timespec="milliseconds"),
        "latency_ms": round(latency_ms, 2),
    }
