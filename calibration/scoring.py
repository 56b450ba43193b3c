"""Run a graph file on the workstation as nearly as can be to how a device will."""

import functools
import importlib
import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eyedge.calibration.journal import Journal, Table
from eyedge.calibration.photographs import Photographs
from eyedge.imaging import Preprocess
from eyedge.pack import Precision, Target
from eyedge.pack.model import INPUT
from eyedge.runtime.onnxruntime import open_session

Infer = Callable[[NDArray[np.float32]], Table]


class Runtime(NamedTuple):
    name: str
    load: Callable[[Path], Infer]

    def lazily(self, graph: Path) -> Infer:
        """Load at the first call, which a resumed run may never make."""
        loaded = functools.cache(lambda: self.load(graph))
        return lambda tensor: loaded()(tensor)


def _onnxruntime(graph: Path, simulate: bool = False) -> Infer:
    session = open_session(graph, simulate)
    return lambda tensor: session.run(None, {INPUT: tensor})[0]


def _openvino(graph: Path) -> Infer:
    compiled = importlib.import_module("eyedge.runtime.openvino").compile_graph(graph)
    return lambda tensor: compiled(tensor)[0]


ONNXRUNTIME = Runtime("onnxruntime", _onnxruntime)
OPENVINO = Runtime("openvino", _openvino)
SIMULATION = Runtime("simulated tensorrt", functools.partial(_onnxruntime, simulate=True))


def runtime_for(precision: Precision, targets: Sequence[Target]) -> Runtime:
    """The real back end for a CPU's INT8 graph, and for TensorRT's its arithmetic in float."""
    if "cpu" not in targets:
        return SIMULATION
    if precision == "int8" and importlib.util.find_spec("openvino"):
        return OPENVINO
    return ONNXRUNTIME


def score(
    journal: Journal,
    title: str,
    key: object,
    infer: Infer,
    preprocess: Preprocess,
    photographs: Photographs,
) -> Table:
    """A network's logits on each photograph. `key` identifies the network and its runtime."""
    return journal.table(
        title,
        (key, preprocess, photographs.side, photographs.view),
        photographs.digests,
        lambda row: infer(preprocess(photographs.crop(row)))[0],
    )
