"""Write a model's graphs as standard ONNX, with one copy of the weights that they share."""

import gc
import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from eyedge.calibration.editing import add_node, array, name_of, redirect

_SMALLEST_SHARED_BYTES = 8192  # biases, scales and shapes stay in their graph
_ALIGNMENT = 64
_LARGE_BYTES = 2**29


class Saved(NamedTuple):
    """A graph on disk. `digest` changes whenever it or its weights do."""

    path: Path
    digest: str


class Store:
    """A file of weights, and the graphs beside it that have it as their external data.

    A graph loaded from here maps its weights, so a large model's variants cost little memory.
    """

    def __init__(self, weights: Path) -> None:
        self.weights = weights
        self._offsets: dict[bytes, int] = {}
        self._digests: dict[int | None, bytes] = {}
        weights.write_bytes(b"")

    def save(self, model: ir.Model, name: str) -> Saved:
        """Write `model` under a file name, replacing any graph of that name.

        The model gives up its own copy of the weights, and maps the stored one when it needs to.
        """
        if self.weights.stat().st_size > _LARGE_BYTES:
            gc.collect()  # discarded graphs are reference cycles, and may hold gigabytes
        model.graph.sort()
        RemoveUnusedNodesPass()(model)
        digest = hashlib.sha256()
        for value in model.graph.initializers.values():
            assert value.const_value is not None
            if value.const_value.nbytes >= _SMALLEST_SHARED_BYTES:
                value.const_value = stored = self._store(value.const_value)
                digest.update(self._digests[stored.offset])
            else:
                value.const_value = ir.tensor(array(value), name=value.name)
        content = ir.to_proto(model).SerializeToString()
        digest.update(content)
        self.weights.with_name(name).write_bytes(content)
        return Saved(self.weights.with_name(name), digest.hexdigest())

    def _store(self, tensor: ir.TensorProtocol) -> ir.ExternalTensor:
        if isinstance(tensor, ir.ExternalTensor) and Path(tensor.path) == self.weights:
            return tensor
        data = tensor.tobytes()
        if (digest := hashlib.sha256(data).digest()) not in self._offsets:
            with self.weights.open("ab") as file:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                self._offsets[digest], self._digests[file.tell()] = file.tell(), digest
                file.write(data)
        return ir.ExternalTensor(
            self.weights.name,
            self._offsets[digest],
            len(data),
            tensor.dtype,
            shape=ir.Shape(tensor.shape.numpy()),
            name=tensor.name or "",
            base_dir=self.weights.parent,
        )


def round_to_fp16(model: ir.Model) -> None:
    """Round the weight matrices in place, so that every precision can share an FP16 copy."""
    for value in _matrices(model):
        rounded = array(value).astype(np.float16).astype(np.float32)
        value.const_value = ir.tensor(rounded, name=value.name)


def narrow(model: ir.Model) -> None:
    """Store as FP16, behind a cast, each matrix that loses nothing by it."""
    for value in _matrices(model):
        if np.array_equal(half := array(value).astype(np.float16), array(value)):
            name = f"{name_of(value)}.widened"
            wide = add_node(model.graph, "Cast", name, half, to=ir.DataType.FLOAT)
            redirect(value, wide, value.consumers())


def _matrices(model: ir.Model) -> list[ir.Value]:
    return [
        value
        for value in model.graph.initializers.values()
        if value.dtype == ir.DataType.FLOAT
        and array(value).ndim >= 2
        and array(value).nbytes >= 2 * _SMALLEST_SHARED_BYTES
    ]
