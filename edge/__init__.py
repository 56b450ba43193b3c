"""Offline eye screening from fundus photographs. Start with `Screener`."""

import importlib
import os
import sys
from typing import TYPE_CHECKING

from eyedge.errors import EyedgeError

if TYPE_CHECKING:
    from eyedge.capture import Live
    from eyedge.screening import Result, Screener

__all__ = ["EyedgeError", "Live", "Result", "Screener"]

# Both CPU runtimes report usage over the network unless told not to before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


def __getattr__(name: str) -> object:
    # NumPy and OpenCV load on first use, so that `eyedge --help` does not wait for them.
    if name in __all__:
        package = "eyedge.capture" if name == "Live" else "eyedge.screening"
        return getattr(importlib.import_module(package), name)
    raise AttributeError(f"module 'eyedge' has no attribute {name!r}")
