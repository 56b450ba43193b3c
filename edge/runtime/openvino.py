"""OpenVINO on an x86 CPU."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import openvino
from numpy.typing import NDArray

from eyedge.imaging import Pixels, Preprocess
from eyedge.imaging.fast_resize import fast_resize
from eyedge.pack import GraphFile, Network
from eyedge.pack.model import INPUT
from eyedge.runtime import cache
from eyedge.runtime.base import Layer, Tensors, check_signature, precision_of
from eyedge.runtime.cpu import CpuRunner, Forward

# Left to itself OpenVINO computes float layers in BF16 where it can, which moves probabilities.
_SETTINGS = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
_LAYER_FACTS = ("layerType", "runtimePrecision")
_CPU_IDENTITY = ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")


def compile_graph(graph: Path) -> Any:
    """Compile an ONNX file for this CPU."""
    return openvino.Core().compile_model(graph, "CPU", _SETTINGS)


class OpenVinoRunner(CpuRunner):
    name = "openvino"

    def __init__(self, networks: Sequence[Network], segmenter: GraphFile | None) -> None:
        self._core = openvino.Core()
        super().__init__(networks, segmenter)

    def layers(self, network: GraphFile) -> list[Layer]:
        layers = []
        for step in self._compiled(network).get_runtime_model().get_ordered_ops():
            kind, types = (step.get_rt_info()[key].astype(str) for key in _LAYER_FACTS)
            if kind not in ("Const", "Input", "Output"):
                layers.append(Layer(step.get_friendly_name(), kind, precision_of(types)))
        return layers

    def _resize(self, preprocess: Preprocess, square: Pixels) -> Pixels:
        return fast_resize(preprocess, square)

    def _compiled(self, network: GraphFile) -> Any:
        """Compiling takes longer than the rest of start-up, so the result is cached."""
        cpu = [self._core.get_property("CPU", name) for name in _CPU_IDENTITY]
        entry = cache.entry("openvino", network.digest, openvino.__version__, cpu, _SETTINGS)
        try:
            blob = cache.read_or_build(
                entry, lambda: compile_graph(network.path).export_model().getvalue()
            )
        except OSError:  # a full or read-only disk costs only time
            return compile_graph(network.path)
        return self._core.import_model(blob, "CPU", _SETTINGS)

    def _load(self, network: GraphFile) -> Forward:
        compiled = self._compiled(network)
        signature, names = {}, network.outputs
        for port in (*compiled.inputs, *compiled.outputs):
            # A port also takes the names of the tensors that OpenVINO merged into it.
            name = min(port.names & {INPUT, *names} or port.names)
            signature[name] = (np.dtype(port.element_type.to_dtype()).name, tuple(port.shape))
        check_signature(network, signature)
        request = compiled.create_infer_request()

        def forward(tensor: NDArray[np.float32]) -> Tensors:
            results = request.infer([tensor], share_inputs=True)
            return [results[name] for name in names]

        return forward
