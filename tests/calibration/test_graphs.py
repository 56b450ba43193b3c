"""What each runtime needs of an INT8 graph, checked on the ones that ship."""

import numpy as np
import onnx_ir as ir

from eyedge.pack import Pack

DETECTOR = Pack().manifest.detectors[0]


def _nodes(target, operator):
    model = ir.load(Pack().folder / DETECTOR.graph(target, "int8").file)
    return [node for node in model.graph if node.op_type == operator]


def _quantised(value):
    return value.producer() is not None and value.producer().op_type == "DequantizeLinear"


def _constant(value):
    stored = value if value.is_initializer() else value.producer().inputs[0]  # behind a cast
    return stored.const_value.numpy()


def test_tensorrt_gets_symmetric_int8_on_inputs_and_skip_branches():
    for node in _nodes("tensorrt", "QuantizeLinear"):
        source, scale, zero = node.inputs
        assert zero.dtype == ir.DataType.INT8
        assert not _constant(zero).any()
        if source.is_initializer():
            assert scale.shape[0] == source.shape[0]
    wider = DETECTOR.graph("tensorrt", "int8").wider_layers
    assert "conv_stem" in wider
    for node in _nodes("tensorrt", "Conv"):
        narrow = node.name not in wider
        assert [_quantised(value) for value in node.inputs] == [narrow, narrow, False]
    assert {sum(map(_quantised, node.inputs)) for node in _nodes("tensorrt", "Add")} == {0, 1}


def test_cpu_weights_fit_seven_bits():
    largest = []
    for weights in filter(_quantised, (node.inputs[1] for node in _nodes("cpu", "Conv"))):
        levels, scale, _ = weights.producer().inputs
        if levels.is_initializer():
            largest.append(np.abs(_constant(levels)).max())
        else:
            floats = _constant(levels.producer().inputs[0])
            largest.append(np.rint(np.abs(floats).T / _constant(scale)).max())
    assert largest == [63] * (DETECTOR.layers - len(DETECTOR.graph("cpu", "int8").wider_layers))
