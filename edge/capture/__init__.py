"""From a camera, a video or a watched folder to one result for each eye."""

from eyedge.capture.contract import Camera, Frame, Source, Still
from eyedge.capture.events import CameraState, Captured, Cleared, Ended, Event, Seen
from eyedge.capture.feed import Feed
from eyedge.capture.live import Live
from eyedge.capture.sources import open_source
from eyedge.capture.tracker import Policy

__all__ = [
    "Camera",
    "CameraState",
    "Captured",
    "Cleared",
    "Ended",
    "Event",
    "Feed",
    "Frame",
    "Live",
    "Policy",
    "Seen",
    "Source",
    "Still",
    "open_source",
]
