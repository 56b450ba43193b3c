"""Back ends: each runs every network of a pack on a fundus crop."""

from eyedge.runtime.base import Inference, Logits, Runner
from eyedge.runtime.select import BACKENDS, open_runner

__all__ = ["BACKENDS", "Inference", "Logits", "Runner", "open_runner"]
