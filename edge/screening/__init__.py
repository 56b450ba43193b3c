"""From a photograph to a decision."""

from eyedge.screening.examination import Examination
from eyedge.screening.result import Decision, Finding, Quality, Result
from eyedge.screening.screener import Screener

__all__ = ["Decision", "Examination", "Finding", "Quality", "Result", "Screener"]
