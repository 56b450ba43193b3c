"""Store a model's graphs with one copy of the weights that they have in common."""

import hashlib
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import set_external_data

_SMALLEST_SHARED_BYTES = 8192  # biases, scales and shapes stay in their graph
_ALIGNMENT = 64


def round_to_fp16(graph: onnx.ModelProto) -> None:
    """Round the weight matrices in place, so that every precision can share an FP16 copy."""
    for tensor in graph.graph.initializer:
        if _is_matrix(tensor):
            rounded = numpy_helper.to_array(tensor).astype(np.float16).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))


def write_graphs(graphs: dict[Path, onnx.ModelProto], weights: Path) -> None:
    """Write each graph as standard ONNX, with `weights` beside it as its external data."""
    offsets: dict[bytes, int] = {}
    with weights.open("wb") as file:
        for path, original in graphs.items():
            graph = onnx.ModelProto()
            graph.CopyFrom(original)
            _narrow(graph.graph)
            for tensor in graph.graph.initializer:
                if len(data := tensor.raw_data) < _SMALLEST_SHARED_BYTES:
                    continue
                if (digest := hashlib.sha256(data).digest()) not in offsets:
                    file.write(bytes(-file.tell() % _ALIGNMENT))
                    offsets[digest] = file.tell()
                    file.write(data)
                set_external_data(tensor, weights.name, offsets[digest], len(data))
                tensor.ClearField("raw_data")
            path.write_bytes(graph.SerializeToString())


def _narrow(graph: onnx.GraphProto) -> None:
    """Store as FP16, behind a cast, each matrix that loses nothing by it."""
    casts = []
    for tensor in filter(_is_matrix, graph.initializer):
        values = numpy_helper.to_array(tensor)
        if np.array_equal(narrow := values.astype(np.float16), values):
            name, stored = tensor.name, f"{tensor.name}.fp16"
            casts.append(helper.make_node("Cast", [stored], [name], stored, to=TensorProto.FLOAT))
            tensor.CopyFrom(numpy_helper.from_array(narrow, stored))
    nodes = [*casts, *graph.node]
    graph.ClearField("node")
    graph.node.extend(nodes)


def _is_matrix(tensor: TensorProto) -> bool:
    large = len(tensor.raw_data) >= 2 * _SMALLEST_SHARED_BYTES
    return large and tensor.data_type == TensorProto.FLOAT and len(tensor.dims) >= 2
