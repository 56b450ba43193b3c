"""From a photograph to a decision."""

from eyedge.screening.result import Decision, Finding, Quality, Result
from eyedge.screening.screener import Screener

__all__ = ["Decision", "Finding", "Quality", "Result", "Screener"]
