"""Measure a graph's activations on calibration images."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from eyedge.calibration.editing import name_of
from eyedge.calibration.store import Store
from eyedge.pack.model import INPUT
from eyedge.runtime.onnxruntime import open_session

Tensor = NDArray[np.float32]

_SAMPLED_PER_IMAGE = 2**15
_BINS = 2**16


@dataclass(frozen=True)
class Activation:
    """One tensor. `lows` and `highs` are shaped (images, channels); the moments, (channels,).

    `counts` is a histogram of a sample of its values, whose bins are the increasing `values`.
    """

    lows: Tensor
    highs: Tensor
    means: Tensor
    variances: Tensor
    values: Tensor
    counts: NDArray[np.int64]


def observe(
    model: ir.Model, store: Store, names: Sequence[str], inputs: Iterable[Tensor]
) -> Iterator[list[NDArray[Any]]]:
    """Yield the named tensors for each input."""
    if not names:
        return
    probed = model.clone()
    values = ir.convenience.create_value_mapping(probed.graph)
    probed.graph.outputs[:] = [values[name] for name in names]
    session = open_session(store.save(probed, "probe.onnx").path)
    for tensor in inputs:
        yield session.run(None, {INPUT: tensor})


def channels_last(value: ir.Value) -> bool:
    """Whether a tensor's channels are its last axis, as for a matrix product, or its second."""
    return any(node.op_type in ("Gemm", "MatMul") for node in value.consumers())


def measure(
    model: ir.Model, store: Store, values: Iterable[ir.Value], inputs: Iterable[Tensor]
) -> dict[str, Activation]:
    """Run `inputs` through the FP32 graph, and summarise each of `values` by name."""
    axes = {name_of(value): -1 if channels_last(value) else 1 for value in values}
    rows: dict[str, list[tuple[Tensor, ...]]] = {name: [] for name in axes}
    counts = {name: np.zeros(_BINS, np.int64) for name in axes}
    rng = np.random.default_rng(0)
    for tensors in observe(model, store, list(axes), inputs):
        places = rng.random(_SAMPLED_PER_IMAGE)
        for (name, axis), tensor in zip(axes.items(), tensors, strict=True):
            flat = np.moveaxis(tensor, axis, 0).reshape(tensor.shape[axis], -1)
            squares = np.einsum("cp,cp->c", flat, flat) / flat.shape[1]
            rows[name].append((flat.min(axis=1), flat.max(axis=1), flat.mean(axis=1), squares))
            # A float's top 16 bits place it within 1%, so the bins need no range known beforehand.
            sample = tensor.ravel()[(places * tensor.size).astype(np.intp)]
            counts[name] += np.bincount(sample.view(np.uint32) >> 16, minlength=_BINS)
    return {name: _summarise(rows[name], counts[name]) for name in axes}


def largest_magnitudes(model: ir.Model, store: Store, inputs: Iterable[Tensor]) -> dict[str, float]:
    """The largest magnitude that each float tensor of the graph reaches."""
    names = [name_of(v) for n in model.graph for v in n.outputs if v.dtype == ir.DataType.FLOAT]
    peaks = np.zeros(len(names))
    for tensors in observe(model, store, names, inputs):
        peaks = np.maximum(peaks, [max(t.max(initial=0), -t.min(initial=0)) for t in tensors])
    return dict(zip(names, peaks.tolist(), strict=True))


def _summarise(rows: list[tuple[Tensor, ...]], counts: NDArray[np.int64]) -> Activation:
    lows, highs, means, squares = map(np.array, zip(*rows, strict=True))
    mean = means.mean(axis=0)
    used = np.flatnonzero(counts)
    values = (used.astype(np.uint32) << 16).view(np.float32)
    order = np.argsort(values)
    variance = np.maximum(squares.mean(axis=0) - mean**2, 0)
    return Activation(lows, highs, mean, variance, values[order], counts[used][order])
