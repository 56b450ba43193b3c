"""Feed the first convolution whole grey levels, which a CPU's INT8 then holds without loss.

Normalised pixels fall between INT8's levels, and a network that looks for faint lesions takes the
second rounding for texture.
"""

import numpy as np
import onnx_ir as ir

from eyedge.calibration import editing as edit
from eyedge.calibration.ranges import Range
from eyedge.imaging import Preprocess


def in_grey_levels(model: ir.Model, preprocess: Preprocess) -> tuple[ir.Model, dict[str, Range]]:
    """Return an equivalent graph, and the exact range of the tensor that its stem now reads.

    Zero must stay the mean colour, for padding. So the channels' levels are offset, and those
    with a lower mean lose their brightest few.
    """
    model = model.clone()
    graph, image = model.graph, model.graph.inputs[0]
    stem, *others = image.consumers()
    if others or stem.op_type != "Conv" or not edit.is_layer(stem):
        return model, {}
    mean, gain = (255 * np.array(each, np.float32) for each in (preprocess.mean, preprocess.std))
    offset = mean - np.rint(mean)
    levels = edit.add_node(graph, "Mul", "grey.gain", image, gain.reshape(1, 3, 1, 1))
    levels = edit.add_node(graph, "Add", "grey.offset", levels, offset.reshape(1, 3, 1, 1))
    edit.redirect(image, levels, [stem])
    weights = edit.grouped_weights(stem)
    weights = weights / gain.reshape(len(weights), 1, -1, 1)
    edit.set_constant(stem, 1, edit.ungrouped(stem, weights))
    shift = (weights * offset.reshape(len(weights), 1, -1, 1)).sum(axis=(2, 3))
    edit.lower_bias(stem, shift.ravel())
    graph.sort()
    black = -float(np.rint(mean).max())
    return model, {edit.name_of(levels): (black, black + 255)}
