"""Back ends: each runs every network of a pack on a fundus crop."""

from eyedge.runtime.base import Inference, Logits, Runner
from eyedge.runtime.select import BACKENDS, bulk_lanes, open_runner

__all__ = ["BACKENDS", "Inference", "Logits", "Runner", "bulk_lanes", "open_runner"]
