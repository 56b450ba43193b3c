"""A float ONNX classifier made elsewhere, such as from Keras."""

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveInitializersFromInputsPass, ShapeInferencePass
from onnxscript import optimizer, version_converter

from eyedge.calibration import editing as edit
from eyedge.calibration.scoring import Infer
from eyedge.calibration.store import Store
from eyedge.errors import RecipeError
from eyedge.export.model_recipe import ReadyOnnx
from eyedge.runtime.onnxruntime import open_session

OPSET = 19  # the first with FP16 scales in Q/DQ nodes
_IR_VERSION = 10
_ACTIVATIONS = {
    "Softmax": ("softmax",),
    "LogSoftmax": ("softmax",),
    "Sigmoid": ("sigmoid", "ordinal"),
}
_TO_NHWC = (0, 2, 3, 1)


class OnnxSource:
    """The file as it came, but for a final activation: eyedge works with logits."""

    def __init__(self, recipe: ReadyOnnx, store: Store) -> None:
        self._recipe = recipe
        try:
            model = ir.load(recipe.checkpoint, format="protobuf")
            RemoveInitializersFromInputsPass()(model)
            self._check(model.graph)
            self._drop_activation(model.graph)
            self._path = store.save(model, "source.onnx").path
            session = open_session(self._path)
        except RecipeError:
            raise
        except Exception as error:  # protobuf's and the runtime's errors share no narrower base
            raise RecipeError(f"cannot be read as an ONNX model: {error}") from error
        name, axes = model.graph.inputs[0].name, _TO_NHWC if recipe.layout == "nhwc" else range(4)

        def infer(tensor: NDArray[np.float32]) -> Any:
            return session.run(None, {name: np.ascontiguousarray(tensor.transpose(*axes))})[0]

        self.infer: Infer = infer

    def graph(self) -> ir.Model:
        """The same network, with one NCHW image of a fixed size as its input."""
        model, size = ir.load(self._path), self._recipe.input.size
        if model.opset_imports[""] < OPSET:
            version_converter.convert_version(model, OPSET, fallback=True)
        if model.opset_imports[""] < OPSET:
            raise RecipeError(f"cannot be converted to opset {OPSET}: export it at that opset")
        model.ir_version = max(model.ir_version, _IR_VERSION)
        graph, image = model.graph, model.graph.inputs[0]
        image.shape = ir.Shape((1, 3, size, size))
        for node in graph:
            for value in node.outputs:
                value.shape = None
        if self._recipe.layout == "nhwc":
            readers = image.consumers()
            edit.redirect(
                image, edit.add_node(graph, "Transpose", "nhwc", image, perm=_TO_NHWC), readers
            )
            graph.sort()
        return optimizer.optimize(ShapeInferencePass()(model).model)

    def _check(self, graph: ir.Graph) -> None:
        size, layout = self._recipe.input.size, self._recipe.layout
        wanted = (1, 3, size, size) if layout == "nchw" else (1, size, size, 3)
        if (len(graph.inputs), len(graph.outputs)) != (1, 1):
            raise RecipeError(
                f"has {len(graph.inputs)} inputs and {len(graph.outputs)} outputs, not one"
            )
        image = graph.inputs[0]
        dimensions = list(image.shape or wanted)
        fits = len(dimensions) == 4 and all(
            not isinstance(has, int) or has == needs
            for has, needs in zip(dimensions, wanted, strict=True)
        )
        if image.dtype != ir.DataType.FLOAT or not fits:
            raise RecipeError(
                f"takes {image.dtype} {image.shape}, not FLOAT {wanted} as {layout} is"
            )
        for node in graph:
            nested = any(a.type == ir.AttributeType.GRAPH for a in node.attributes.values())
            if nested or "uantize" in node.op_type or not onnx.defs.has(node.op_type, node.domain):
                raise RecipeError(
                    f"has a {node.op_type} node; eyedge takes float graphs of standard operators, "
                    "with no control flow"
                )

    def _drop_activation(self, graph: ir.Graph) -> None:
        last = graph.outputs[0].producer()
        while last is not None and last.op_type == "Identity":
            last = edit.operand(last, 0).producer()
        if last is not None and last.op_type in _ACTIVATIONS:
            if self._recipe.activation not in _ACTIVATIONS[last.op_type]:
                raise RecipeError(
                    f"ends in {last.op_type}, but the recipe says {self._recipe.activation}"
                )
            graph.outputs[0] = edit.operand(last, 0)
