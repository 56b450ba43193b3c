"""ONNX Runtime on the CPU: the back end that runs anywhere, and the FP32 reference."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from eyedge.imaging import Pixels, Preprocess
from eyedge.pack import GraphFile
from eyedge.pack.model import INPUT
from eyedge.runtime.base import Layer, check_signature, precision_of
from eyedge.runtime.cpu import CpuRunner, Forward
from eyedge.runtime.host import usable_cores


def open_session(
    graph: Path, simulate: bool = False, profile: Path | None = None, threads: int = 0
) -> Any:
    """Load an ONNX file for the CPU.

    `simulate` computes Q/DQ pairs in float. A TensorRT INT8 graph needs that here, because ONNX
    Runtime's integer kernels give wrong answers for it.
    """
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, threads
    # Sessions run in turn, and one that spins after its run takes cores from the next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.disable_quant_qdq", str(int(simulate)))
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class OnnxRuntimeRunner(CpuRunner):
    name = "onnxruntime"

    def layers(self, network: GraphFile) -> list[Layer]:
        with tempfile.TemporaryDirectory(prefix="eyedge-") as scratch:
            session = open_session(network.path, profile=Path(scratch, "profile"))
            session.run(None, {INPUT: np.zeros(network.shapes[INPUT], np.float32)})
            events = json.loads(Path(session.end_profiling()).read_bytes())
        return [
            Layer(
                event["name"].removesuffix("_kernel_time"),
                event["args"]["op_name"],
                precision_of(" ".join(event["args"]["input_type_shape"][0])),
            )
            for event in events
            if event["name"].endswith("_kernel_time")
        ]

    def _prepare(self, preprocess: Preprocess, square: Pixels) -> NDArray[np.float32]:
        return preprocess.normalise(preprocess.resize(square))

    def _load(self, network: GraphFile) -> Forward:
        # A session's pool serves all of its callers, and each caller works too.
        session = open_session(network.path, threads=max(1, usable_cores() - self._lanes + 1))
        check_signature(
            network,
            {
                tensor.name: (tensor.type.replace("tensor(float)", "float32"), tuple(tensor.shape))
                for tensor in (*session.get_inputs(), *session.get_outputs())
            },
        )
        names = network.outputs
        return lambda tensor: session.run(names, {INPUT: tensor})
