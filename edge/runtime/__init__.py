"""Back ends: each runs every network of a pack on a fundus crop."""

from eyedge.runtime.base import Logits, Runner
from eyedge.runtime.select import BACKENDS, open_runner

__all__ = ["BACKENDS", "Logits", "Runner", "open_runner"]
