"""A PyTorch network as a source: the reference, and the ONNX graph traced from it."""

import ast
import logging
import warnings
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from numpy.typing import NDArray

from eyedge.calibration import editing as edit
from eyedge.errors import RecipeError
from eyedge.export.sources.ready_onnx import OPSET


class TorchSource:
    """Holds `network`, which takes images of that many channels, rows and columns."""

    def __init__(self, network: torch.nn.Module, shape: tuple[int, int, int]) -> None:
        self._network, self._shape = network.float().eval(), shape
        plain_attention(network)  # some TensorRT releases miscompile the fused form

    def infer(self, tensor: NDArray[np.float32]) -> NDArray[Any]:
        """The network's own outputs."""
        with torch.inference_mode():
            return np.asarray(self._network(torch.from_numpy(np.ascontiguousarray(tensor))))

    def graph(self) -> ir.Model:
        """Trace the network for one image."""
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", FutureWarning)
                example = torch.zeros(1, *self._shape)
                program = torch.onnx.export(
                    self._network, (example,), opset_version=OPSET, verbose=False
                )
        except torch.onnx.OnnxExporterError as error:
            raise RecipeError(f"PyTorch cannot export it: {error}") from error
        assert program is not None
        for layer in edit.layers(program.model.graph):
            layer.name = _module_name(layer)
        return program.model


def plain_attention(network: torch.nn.Module) -> None:
    """Make timm's attention layers use products and a softmax."""
    for module in network.modules():
        if hasattr(module, "fused_attn"):
            vars(module)["fused_attn"] = False


def _module_name(layer: ir.Node) -> str:
    """The name by which the model's author knows a layer."""
    if (weights := edit.name_of(edit.operand(layer, 1))).endswith(".weight"):
        return weights.removesuffix(".weight")
    scopes = ast.literal_eval(layer.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
    return str(scopes[-2] if len(scopes) > 2 else edit.name_of(layer))
