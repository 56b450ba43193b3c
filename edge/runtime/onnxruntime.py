"""ONNX Runtime on the CPU: the back end that runs anywhere, and the FP32 reference."""

from pathlib import Path
from typing import Any

import onnxruntime

from eyedge.pack import Network
from eyedge.pack.manifest import INPUT
from eyedge.runtime.base import check_signature
from eyedge.runtime.cpu import CpuRunner, Infer


def open_session(graph: Path | bytes, simulate: bool = False) -> Any:
    """Load an ONNX file, or a serialised model, for the CPU.

    `simulate` computes Q/DQ pairs in float. A TensorRT INT8 graph needs that here, because ONNX
    Runtime's integer kernels give wrong answers for it.
    """
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Sessions run in turn, and one that spins after its run takes cores from the next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.disable_quant_qdq", str(int(simulate)))
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class OnnxRuntimeRunner(CpuRunner):
    name = "onnxruntime"

    def _load(self, network: Network) -> Infer:
        session = open_session(network.path)
        check_signature(
            network,
            {
                tensor.name: (tensor.type.replace("tensor(float)", "float32"), tuple(tensor.shape))
                for tensor in (*session.get_inputs(), *session.get_outputs())
            },
        )
        return lambda tensor: session.run(None, {INPUT: tensor})[0]
