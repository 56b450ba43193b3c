"""A network as ONNX, at each precision and for each target."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx
import onnx_ir as ir
import torch

from eyedge.calibration.equalise import equalise
from eyedge.calibration.fp16 import to_fp16
from eyedge.calibration.int8 import calibrate, to_int8
from eyedge.errors import RecipeError
from eyedge.export.checkpoint import Reference
from eyedge.export.images import progress
from eyedge.export.weights import round_to_fp16
from eyedge.imaging import Pixels
from eyedge.pack import Precision, Target
from eyedge.pack.manifest import INPUT, OUTPUT, TARGETS

OPSET = 19  # the first with FP16 scales in Q/DQ nodes


class Variant(NamedTuple):
    label: str
    precision: Precision
    targets: tuple[Target, ...]
    graph: onnx.ModelProto


def variants(reference: Reference, calibration: Sequence[Pixels]) -> Iterator[Variant]:
    """Yield FP32, then the other precisions that the recipe asks for."""
    recipe = reference.recipe
    fp32 = _trace(reference)
    if "int8" in recipe.precisions:
        fp32 = equalise(fp32, map(recipe.preprocess, progress(calibration, "Equalising")))
    if recipe.stored_as == "fp16":
        round_to_fp16(fp32)
    yield Variant("fp32", "fp32", TARGETS, fp32)
    if "fp16" in recipe.precisions:
        yield Variant("fp16", "fp16", TARGETS, to_fp16(fp32))
    if "int8" in recipe.precisions:
        ranges = calibrate(fp32, map(recipe.preprocess, progress(calibration, "Calibrating")))
        cpu = to_int8(fp32, ranges, "cpu", recipe.float_layers.cpu)
        yield Variant("int8-cpu", "int8", ("cpu",), cpu)
        tensorrt = to_fp16(to_int8(fp32, ranges, "tensorrt", recipe.float_layers.tensorrt))
        yield Variant("int8-tensorrt", "int8", ("tensorrt",), tensorrt)


def _trace(reference: Reference) -> onnx.ModelProto:
    side = reference.recipe.preprocess.side
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            program = torch.onnx.export(
                reference.network,
                (torch.zeros(1, 3, side, side),),
                input_names=[INPUT],
                output_names=[OUTPUT],
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise RecipeError(f"{reference.recipe.name}: PyTorch cannot export it: {error}") from error
    assert program is not None
    # The exporter's notes include stack traces, and with them the workstation's paths.
    graph = program.model.graph
    values = (*graph.inputs, *graph.initializers.values(), *(v for n in graph for v in n.outputs))
    for part in (graph, *graph, *values):
        part.metadata_props.clear()
    return ir.to_proto(program.model)
