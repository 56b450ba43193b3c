"""Convert a graph to FP16 between FP32 inputs and outputs."""

import onnx
import onnx_ir as ir
from onnxruntime.transformers import float16

# LayerNorm squares its input, which overflows FP16 in vision transformers.
_KEPT_IN_FP32 = [*float16.DEFAULT_OP_BLOCK_LIST, "LayerNormalization"]


def to_fp16(graph: onnx.ModelProto) -> onnx.ModelProto:
    """Return the converted graph. Q/DQ nodes keep their place, with FP16 scales."""
    converted = float16.convert_float_to_float16(
        graph, keep_io_types=True, op_block_list=_KEPT_IN_FP32
    )
    converted.graph.ClearField("value_info")  # it leaves some with their old type
    model = ir.serde.deserialize_model(converted)
    model.graph.sort()  # the converter appends its casts at the end
    return ir.to_proto(model)
