"""OpenVINO on an x86 CPU."""

from collections.abc import Sequence

import numpy as np
import openvino

from eyedge.pack import Network
from eyedge.pack.manifest import INPUT, OUTPUT
from eyedge.runtime.base import check_signature
from eyedge.runtime.cpu import CpuRunner, Infer

# Left to itself OpenVINO computes float layers in BF16 where it can, which moves probabilities.
_SETTINGS = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}


class OpenVinoRunner(CpuRunner):
    name = "openvino"

    def __init__(self, networks: Sequence[Network]) -> None:
        self._core = openvino.Core()
        super().__init__(networks)

    def _load(self, network: Network) -> Infer:
        compiled = self._core.compile_model(network.path, "CPU", _SETTINGS)
        signature = {}
        for port in (*compiled.inputs, *compiled.outputs):
            # A port also takes the names of the tensors that OpenVINO merged into it.
            name = min(port.names & {INPUT, OUTPUT} or port.names)
            signature[name] = (np.dtype(port.element_type.to_dtype()).name, tuple(port.shape))
        check_signature(network, signature)
        request = compiled.create_infer_request()
        return lambda tensor: request.infer([tensor], share_inputs=True)[0]
