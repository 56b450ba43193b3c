"""OpenVINO on an x86 CPU."""

from pathlib import Path
from typing import Any

import numpy as np
import openvino
from numpy.typing import NDArray
from openvino import opset13 as ops

from eyedge.imaging import Pixels, Preprocess
from eyedge.imaging.fast_resize import fast_resize
from eyedge.pack import GraphFile, Network
from eyedge.pack.model import INPUT
from eyedge.runtime import cache
from eyedge.runtime.base import Layer, Tensors, check_signature, precision_of
from eyedge.runtime.cpu import CpuRunner, Forward

# Left to itself OpenVINO computes float layers in BF16 where it can, which loses parity.
_SETTINGS = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
_LAYER_FACTS = ("layerType", "runtimePrecision")
_CPU_IDENTITY = ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
# One for the life of the process. Each core installs a signal stack and frees it when it goes, so
# once two have gone out of order, Ctrl-C or SIGTERM is a segmentation fault.
_CORE = openvino.Core()


def compile_graph(graph: Path) -> Any:
    """Compile an ONNX file for this CPU, as it is."""
    return _CORE.compile_model(graph, "CPU", _SETTINGS)


class OpenVinoRunner(CpuRunner):
    name = "openvino"

    def layers(self, network: GraphFile) -> list[Layer]:
        layers = []
        for step in self._compiled(network).get_runtime_model().get_ordered_ops():
            kind, types = (step.get_rt_info()[key].astype(str) for key in _LAYER_FACTS)
            if kind not in ("Const", "Input", "Output"):
                layers.append(Layer(step.get_friendly_name(), kind, precision_of(types)))
        return layers

    def _prepare(self, preprocess: Preprocess, square: Pixels) -> Pixels:
        return fast_resize(preprocess, square).reshape(preprocess.side, -1)

    def _compiled(self, network: GraphFile) -> Any:
        """Compiling takes longer than the rest of start-up, so the result is cached."""
        preprocess = network.model.preprocess if isinstance(network, Network) else None
        settings = _SETTINGS | {"NUM_STREAMS": str(self._lanes)}

        def compile_now() -> bytes:
            model = _CORE.read_model(network.path)
            check_signature(network, _signature(model, {INPUT, *network.outputs}))
            fed = _taking_pixels(model, preprocess) if preprocess else model
            return bytes(_CORE.compile_model(fed, "CPU", settings).export_model().getvalue())

        cpu = [_CORE.get_property("CPU", name) for name in _CPU_IDENTITY]
        key = network.digest, network.shapes, preprocess, openvino.__version__, cpu, _SETTINGS
        blob = cache.read_or_build(cache.entry("openvino", *key), compile_now)
        return _CORE.import_model(blob, "CPU", settings)

    def _load(self, network: GraphFile) -> Forward:
        compiled = self._compiled(network)
        ports = [compiled.output(name) for name in network.outputs]

        def forward(given: NDArray[Any]) -> Tensors:
            request = compiled.create_infer_request()
            results = request.infer([given], share_inputs=True)
            return [results[port] for port in ports]

        return forward


def _signature(model: Any, names: set[str]) -> dict[str, tuple[str, tuple[int, ...]]]:
    signature = {}
    for port in (*model.inputs, *model.outputs):
        # A port also takes the names of the tensors that OpenVINO merged into it.
        name = min(port.names & names or port.names)
        signature[name] = (np.dtype(port.element_type.to_dtype()).name, tuple(port.shape))
    return signature


def _taking_pixels(model: Any, preprocess: Preprocess) -> Any:
    """The same network, fed rows of 8-bit RGB.

    Its kernels keep channels last, so once normalisation has taken in the per-channel steps
    that begin the graph, nothing is left to transpose.
    """
    at, side = model.get_parameters()[0].output(0), preprocess.side
    gain, offset = (each.astype(np.float64) for each in preprocess.affine())
    while len(readers := at.get_target_inputs()) == 1:
        step = next(iter(readers)).get_node()
        if (kind := step.get_type_name()) not in ("Multiply", "Add"):
            break
        operand = step.input_value(1).get_node()
        if operand.get_type_name() != "Constant" or list(operand.shape) != [1, 3, 1, 1]:
            break
        by, at = operand.get_data().ravel(), step.output(0)
        gain, offset = (gain * by, offset * by) if kind == "Multiply" else (gain, offset + by)
    rows = ops.parameter([side, side * 3], np.uint8, INPUT)
    gains, offsets = (np.tile(each, side).astype(np.float32) for each in (gain, offset))
    scaled = ops.add(ops.multiply(ops.convert(rows, np.float32), gains), offsets)
    tensor = ops.transpose(ops.reshape(scaled, [1, side, side, 3], False), [0, 3, 1, 2])
    for reader in readers:
        reader.replace_source_output(tensor.output(0))
    return openvino.Model(model.get_results(), [rows])
