"""The pipelines that a user could write in place of eyedge on a CPU.

Each turns a list of networks into a function from a file to their logits. None checks that the
file is whole or that the picture is fit to grade.
"""

from concurrent.futures import ThreadPoolExecutor

import cv2
import nncf
import onnxruntime
import openvino
import torch
from onnxruntime import quantization

from bench.opencv_inputs import squares, tensors
from eyedge.runtime.host import usable_cores

FULL, QUARTER = cv2.IMREAD_COLOR, cv2.IMREAD_REDUCED_COLOR_4


def pytorch(nets, compiled):
    """Channels last. Compiled, it is frozen, and in BF16 if the CPU has that."""
    modules = [net.module().to(memory_format=torch.channels_last) for net in nets]
    if compiled:
        modules = [torch.compile(m, dynamic=False, options={"freezing": True}) for m in modules]
    narrow = compiled and torch.ops.mkldnn._is_mkldnn_bf16_supported()

    @torch.no_grad()
    @torch.autocast("cpu", torch.bfloat16, enabled=narrow)
    def run(path):
        given = map(torch.from_numpy, tensors(cv2.imread(str(path)), nets))
        return [
            module(tensor.to(memory_format=torch.channels_last))[0].float().numpy()
            for module, tensor in zip(modules, given, strict=True)
        ]

    return run


def onnx_runtime(nets, graphs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    if len(nets) > 1:  # or each idle session's threads would spin against the one at work
        options.add_session_config_entry("session.force_spinning_stop", "1")
    sessions = [onnxruntime.InferenceSession(g, options, ["CPUExecutionProvider"]) for g in graphs]
    return lambda path: [
        session.run(None, {"image": tensor})[0][0]
        for session, tensor in zip(sessions, tensors(cv2.imread(str(path)), nets), strict=True)
    ]


def quantised_by_onnx_runtime(net, graph, files):
    """Static QDQ, with the unsigned activations that its x86 kernels want."""
    if not (path := graph.with_suffix(".qdq.onnx")).exists():
        feeds = ({"image": tensors(cv2.imread(str(file)), [net])[0]} for file in files)

        class Reader(quantization.CalibrationDataReader):
            def get_next(self):
                return next(feeds, None)

        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            graph, path, Reader(), per_channel=True, activation_type=unsigned
        )
    return path


def quantised_by_nncf(net, graph, files):
    """NNCF's default post-training quantisation."""
    if not (path := graph.with_suffix(".xml")).exists():
        images = nncf.Dataset([tensors(cv2.imread(str(file)), [net])[0] for file in files])
        model = nncf.quantize(openvino.Core().read_model(graph), images, subset_size=len(files))
        openvino.save_model(model, path, compress_to_fp16=False)
    return path


def open_vino(nets, graphs, flags=FULL):
    requests = [
        _compile(net, graph, "LATENCY").create_infer_request()
        for net, graph in zip(nets, graphs, strict=True)
    ]
    return lambda path: [
        request.infer([square[None]], share_inputs=True)[0][0]
        for request, square in zip(
            requests, squares(cv2.imread(str(path), flags), nets), strict=True
        )
    ]


def open_vino_batched(net, graph, flags=FULL):
    """For many files: threads decode, and feed a queue of requests in throughput mode."""
    queue = openvino.AsyncInferQueue(_compile(net, graph, "THROUGHPUT"))
    queue.set_callback(lambda request, slot: slot.append(request.get_output_tensor().data.copy()))

    def run(paths):
        slots = [[] for _ in paths]
        with ThreadPoolExecutor(usable_cores()) as pool:
            read = pool.map(lambda path: squares(cv2.imread(str(path), flags), [net])[0], paths)
            for slot, square in zip(slots, read, strict=True):
                queue.start_async([square[None]], slot)
        queue.wait_all()
        return [slot[0][0] for slot in slots]

    return run


def _compile(net, graph, hint):
    """Colour order, layout and normalisation are compiled into the model, as its docs advise."""
    whole = openvino.Core().read_model(graph)
    logits_alone = openvino.Model([whole.get_results()[0]], whole.get_parameters())
    steps = openvino.preprocess.PrePostProcessor(logits_alone)
    colours, wanted = openvino.preprocess.ColorFormat, net.preprocess
    tensor = steps.input().tensor().set_element_type(openvino.Type.u8)
    tensor.set_layout(openvino.Layout("NHWC")).set_color_format(colours.BGR)
    convert = steps.input().preprocess().convert_color(colours.RGB)
    convert.convert_element_type(openvino.Type.f32)
    convert.mean([255 * v for v in wanted.mean]).scale([255 * v for v in wanted.std])
    steps.input().model().set_layout(openvino.Layout("NCHW"))
    return openvino.Core().compile_model(steps.build(), "CPU", {"PERFORMANCE_HINT": hint})
