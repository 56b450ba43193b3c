"""Offline eye screening from fundus photographs. Start with `Screener`."""

import importlib
import os
import sys
from typing import TYPE_CHECKING

from eyedge.errors import EyedgeError

if TYPE_CHECKING:
    from eyedge.capture import Live
    from eyedge.oct.scan import Given
    from eyedge.screening import Result, Screener
    from eyedge.screening.oct_analyser import OctAnalyser

__all__ = ["EyedgeError", "Given", "Live", "OctAnalyser", "Result", "Screener"]
_HOMES = {"Given": "oct.scan", "Live": "capture", "OctAnalyser": "screening.oct_analyser"}

# Both CPU runtimes report usage over the network unless told not to before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


def __getattr__(name: str) -> object:
    # NumPy and OpenCV load on first use, so that `eyedge --help` does not wait for them.
    if name in __all__:
        return getattr(importlib.import_module(f"eyedge.{_HOMES.get(name, 'screening')}"), name)
    raise AttributeError(f"module 'eyedge' has no attribute {name!r}")
