"""Round a layer's weights so that their errors cancel on the inputs that it really gets.

Neighbouring pixels of a fundus are nearly equal, so what one weight loses the next can make up.
This is GPTQ's method (Frantar et al., 2022). Its cost grows with the cube of a layer's fan-in.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from eyedge.calibration import editing as edit
from eyedge.calibration.activations import Tensor, observe
from eyedge.calibration.editing import name_of, operand
from eyedge.calibration.store import Store

_LARGEST_FAN_IN = 768
_PATCHES_PER_IMAGE = 256
_DAMPING = 1e-3


def input_moments(
    model: ir.Model, store: Store, layers: Sequence[ir.Node], inputs: Iterable[Tensor]
) -> dict[str, Tensor]:
    """The second moments of what each small layer reads, shaped (groups, fan-in, fan-in)."""
    small = [
        layer
        for layer in layers
        if edit.grouped_weights(layer)[0, 0].size <= _LARGEST_FAN_IN
        and set(layer.attributes.get_ints("dilations", [1])) == {1}
    ]
    names = list(dict.fromkeys(name_of(operand(layer, 0)) for layer in small))
    rng = np.random.default_rng(0)
    moments: dict[str, Tensor] = {}
    for tensors in observe(model, store, names, inputs):
        for layer in small:
            patches = _patches(layer, tensors[names.index(name_of(operand(layer, 0)))], rng)
            product = patches @ patches.transpose(0, 2, 1)
            moments[name_of(layer)] = product + moments.get(name_of(layer), 0)
    return moments


def round_together(levels: Tensor, moments: Tensor, largest: int) -> NDArray[np.int8]:
    """Round `levels`, shaped (groups, outputs, fan-in), starting at the strongest input."""
    strengths = np.diagonal(moments, axis1=1, axis2=2)
    order = np.argsort(-strengths.sum(axis=0))
    damping = (_DAMPING * strengths.mean(axis=1) + 1e-20)[:, None, None] * np.eye(len(order))
    factor = np.linalg.cholesky(np.linalg.inv(moments[:, order][:, :, order] + damping))
    passed_on = (factor / np.diagonal(factor, axis1=1, axis2=2)[:, None]).astype(np.float32)
    errors = np.zeros((len(levels), len(order), levels.shape[1]), np.float32)
    rounded = np.empty(levels.shape, np.int8)
    for step, column in enumerate(order):
        wanted = levels[:, :, column] - (passed_on[:, step, None, :step] @ errors[:, :step])[:, 0]
        rounded[:, :, column] = np.rint(wanted).clip(-largest, largest)
        errors[:, step] = wanted - rounded[:, :, column]
    return rounded


def _patches(layer: ir.Node, tensor: Tensor, rng: np.random.Generator) -> Tensor:
    """A sample of what the layer multiplies by its weights, shaped (groups, fan-in, patches)."""
    if layer.op_type != "Conv":
        rows = tensor.reshape(-1, tensor.shape[-1])
        return np.asarray(rows[rng.permutation(len(rows))[:_PATCHES_PER_IMAGE]].T[None])
    kernel = edit.array(operand(layer, 1)).shape[2:]
    padded = np.pad(tensor[0], [(0, 0), *((size // 2, size // 2) for size in kernel)])
    windows = sliding_window_view(padded, kernel, axis=(1, 2))
    down, across = (rng.integers(size, size=_PATCHES_PER_IMAGE) for size in windows.shape[1:3])
    patches = np.moveaxis(windows[:, down, across], 1, -1)
    return patches.reshape(layer.attributes.get_int("group", 1), -1, _PATCHES_PER_IMAGE)
