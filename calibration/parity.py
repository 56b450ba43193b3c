"""Judge a graph's logits against those of the network it was made from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eyedge.errors import ParityError
from eyedge.pack import Precision
from eyedge.pack.manifest import Parity, saturate
from eyedge.screening.decision import sigmoid

Table = NDArray[np.float32]
"""Logits, shaped (images, outputs)."""


class Limits(NamedTuple):
    largest_change: float
    mean_change: float
    least_tolerance: float  # logits; for a device's own arithmetic, and its kernel's rounding


LIMITS: dict[Precision, Limits] = {
    "fp32": Limits(0.01, 0.001, 0.15),
    "fp16": Limits(0.03, 0.003, 0.5),
    "int8": Limits(0.35, 0.02, 0.75),
}
DECISIONS_UNCHANGED = 0.95
FEWEST_IMAGES = 4


def check_parity(
    got: Table, wanted: Table, thresholds: Sequence[float], precision: Precision
) -> Parity:
    """Return how far the probabilities moved, or raise ParityError if it is too far."""
    if got.shape != wanted.shape or len(got) < FEWEST_IMAGES:
        raise ParityError(f"cannot compare logits shaped {got.shape} and {wanted.shape}")
    if not (np.isfinite(got).all() and np.isfinite(wanted).all()):
        raise ParityError("some logits are not finite")
    if (np.ptp(got, axis=0) == 0).any():
        raise ParityError("an output is the same for every image")
    after, before = sigmoid(got), sigmoid(wanted)
    change = np.abs(after - before)
    unchanged = float(np.mean((after >= thresholds) == (before >= thresholds)))
    limits = LIMITS[precision]
    if (
        change.max() > limits.largest_change
        or change.mean() > limits.mean_change
        or unchanged < DECISIONS_UNCHANGED
    ):
        raise ParityError(
            f"probabilities moved by up to {change.max():.4f} (limit {limits.largest_change}) and "
            f"{change.mean():.4f} on average (limit {limits.mean_change}); "
            f"{unchanged:.1%} of decisions held (at least {DECISIONS_UNCHANGED:.0%} must)"
        )
    return Parity(len(got), float(change.max()), float(change.mean()), unchanged)


def golden_tolerance(errors: Table, got: Table, golden: Table, precision: Precision) -> float:
    """How far a device may stray from `golden`, for a graph that gave `got` for those cases here.

    Another runtime rounds differently, so this allows five times the typical of `errors`, the
    graph's on other images. It is always too tight for a constant output to pass.
    """
    needed = 2 * float(np.abs(saturate(got) - saturate(golden)).max())
    ceiling = 0.4 * float(np.ptp(saturate(golden), axis=0).max())
    if not needed < ceiling:
        raise ParityError("the golden cases cannot tell it from a constant output")
    typical = float(np.sqrt(np.mean(errors**2)))
    return min(max(LIMITS[precision].least_tolerance, 5 * typical, needed), ceiling)
