"""From a photograph to a decision."""

from eyedge.screening.examination import Examination
from eyedge.screening.result import Decision, Finding, Phenotype, Quality, Result
from eyedge.screening.screener import Screener

__all__ = ["Decision", "Examination", "Finding", "Phenotype", "Quality", "Result", "Screener"]
