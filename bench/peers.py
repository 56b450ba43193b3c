"""The pipelines that a user could write in place of eyedge, each from a file to probabilities.

They run the bundled detector alone: no quality gate, and no check that the file is whole.
"""

import cv2
import nncf
import numpy as np
import onnxruntime
import openvino
import timm
import torch

from eyedge.pack import Pack

PACK = Pack()
DETECTOR = PACK.manifest.detectors[0]
SIDE, MEAN, STD = DETECTOR.preprocess.side, DETECTOR.preprocess.mean, DETECTOR.preprocess.std


def read_square(path, flags=cv2.IMREAD_COLOR):
    """OpenCV: decode, find the fundus on a thumbnail, resize, then pad. Gives 8-bit BGR."""
    image = cv2.imread(str(path), flags)
    step = max(1, len(image) // 128)
    lit = cv2.cvtColor(image[::step, ::step], cv2.COLOR_BGR2GRAY) > 10
    x, y, width, height = (step * value for value in cv2.boundingRect(lit.view(np.uint8)))
    crop = image[y : y + height, x : x + width]
    scale = SIDE / max(crop.shape)
    height, width = round(crop.shape[0] * scale), round(crop.shape[1] * scale)
    top, left = (SIDE - height) // 2, (SIDE - width) // 2
    square = np.zeros((SIDE, SIDE, 3), np.uint8)
    square[top : top + height, left : left + width] = cv2.resize(
        crop, (width, height), interpolation=cv2.INTER_AREA
    )
    return square


def pytorch(checkpoint):
    network = timm.create_model("mobilenetv3_large_100", num_classes=8, checkpoint_path=checkpoint)
    network = network.eval().to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def run(path):
        tensor = torch.from_numpy(_normalise(read_square(path)))
        return network(tensor.to(memory_format=torch.channels_last)).sigmoid()[0].numpy()

    return run


def onnxruntime_int8():
    session = onnxruntime.InferenceSession(_graph("int8"), providers=["CPUExecutionProvider"])
    return lambda path: _sigmoid(session.run(None, {"image": _normalise(read_square(path))})[0])


def quantised_by_nncf(files):
    """The FP32 detector through NNCF's default post-training quantisation."""
    images = nncf.Dataset(files, lambda path: _normalise(read_square(path)))
    return nncf.quantize(openvino.Core().read_model(_graph("fp32")), images, subset_size=len(files))


def quantised_by_eyedge():
    return openvino.Core().read_model(_graph("int8"))


def openvino_int8(model, flags=cv2.IMREAD_COLOR):
    """Colour order, layout and normalisation are compiled into the model, as its docs advise."""
    steps = openvino.preprocess.PrePostProcessor(model.clone())
    colours = openvino.preprocess.ColorFormat
    tensor = steps.input().tensor().set_element_type(openvino.Type.u8)
    tensor.set_layout(openvino.Layout("NHWC")).set_color_format(colours.BGR)
    convert = steps.input().preprocess().convert_color(colours.RGB)
    convert.convert_element_type(openvino.Type.f32)
    convert.mean([255 * value for value in MEAN]).scale([255 * value for value in STD])
    steps.input().model().set_layout(openvino.Layout("NCHW"))
    compiled = openvino.Core().compile_model(steps.build(), "CPU", {"PERFORMANCE_HINT": "LATENCY"})
    request = compiled.create_infer_request()
    return lambda path: _sigmoid(request.infer([read_square(path, flags)[None]], True)[0])


def _graph(precision):
    return next(net.path for net in PACK.networks("cpu", precision) if net.model is DETECTOR)


def _normalise(square):
    tensor = cv2.dnn.blobFromImage(square, 1 / 255, mean=[255 * m for m in MEAN], swapRB=True)
    tensor /= np.float32(STD)[:, None, None]
    return tensor


def _sigmoid(logits):
    return 1 / (1 + np.exp(-logits[0]))
