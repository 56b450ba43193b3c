"""Measure a graph's activations on calibration images."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from eyedge.pack.manifest import INPUT
from eyedge.runtime.onnxruntime import open_session

# A percentile of all values would flatten, in every image, the few bright activations that a small
# lesion causes. So each image counts by its extremes, and this share of images is left unclipped.
_IMAGES_UNCLIPPED = 0.8
_IMAGES_UNDER_PEAK = 0.95


@dataclass(frozen=True)
class Activation:
    """A tensor's range, which includes zero, and each channel's mean and largest magnitude."""

    low: float
    high: float
    channel_means: NDArray[np.float32]
    channel_peaks: NDArray[np.float32]


def measure(
    graph: onnx.ModelProto, channel_axes: Mapping[str, int], inputs: Iterable[NDArray[np.float32]]
) -> dict[str, Activation]:
    """Run `inputs` through the FP32 graph, observing the tensors named in `channel_axes`."""
    if not channel_axes:
        return {}
    probed = onnx.ModelProto()
    probed.CopyFrom(graph)
    del probed.graph.output[:]
    probed.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, channel_axes))
    session = open_session(probed.SerializeToString())
    seen: dict[str, list[tuple[Any, ...]]] = {name: [] for name in channel_axes}
    for tensor in inputs:
        for name, value in zip(seen, session.run(None, {INPUT: tensor}), strict=True):
            others = tuple(np.delete(np.arange(value.ndim), channel_axes[name]))
            seen[name].append((value.min(others), value.max(others), value.mean(others)))
    activations = {}
    for name, rows in seen.items():
        lows, highs, means = map(np.array, zip(*rows, strict=True))
        activations[name] = Activation(
            low=min(float(np.quantile(lows.min(axis=1), 1 - _IMAGES_UNCLIPPED)), 0),
            high=max(float(np.quantile(highs.max(axis=1), _IMAGES_UNCLIPPED)), 0),
            channel_means=means.mean(axis=0),
            channel_peaks=np.quantile(np.maximum(highs, -lows), _IMAGES_UNDER_PEAK, axis=0),
        )
    return activations
