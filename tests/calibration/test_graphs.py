"""What each runtime needs of an INT8 graph, checked on the ones that ship."""

import numpy as np
import onnx_ir as ir

from eyedge.pack import Pack


def _nodes(name, operator):
    return [
        n for n in ir.load(Pack().folder / f"detector.{name}.onnx").graph if n.op_type == operator
    ]


def _quantised(value):
    return value.producer() is not None and value.producer().op_type == "DequantizeLinear"


def test_tensorrt_gets_symmetric_int8_on_inputs_and_skip_branches():
    for node in _nodes("int8-tensorrt", "QuantizeLinear"):
        source, scale, zero = node.inputs
        assert zero.dtype == ir.DataType.INT8
        assert not zero.const_value.numpy().any()
        if source.is_initializer():
            assert scale.shape[0] == source.shape[0]
    convolutions = _nodes("int8-tensorrt", "Conv")
    marks = [[_quantised(value) for value in node.inputs] for node in convolutions]
    assert marks == [[False] * 3] * 3 + [[True, True, False]] * 17
    assert [sum(map(_quantised, n.inputs)) for n in _nodes("int8-tensorrt", "Add")] == [0] + [1] * 7


def test_cpu_weights_fit_seven_bits():
    largest = []
    for node in _nodes("int8-cpu", "Conv"):
        source, scale, _ = node.inputs[1].producer().inputs[0].producer().inputs
        stored = source if source.is_initializer() else source.producer().inputs[0]
        weights = np.abs(stored.const_value.numpy()).max(axis=(1, 2, 3))
        largest.append(np.rint(weights / scale.const_value.numpy()).max())
    assert largest == [63] * 20
