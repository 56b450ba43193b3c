"""The pipelines that a user could write in place of eyedge on a GPU.

Each takes a JPEG's path or an RGB frame, and gives the networks' logits. The TensorRT ones are
given the very engines that eyedge runs.
"""

import os

import cv2
import torch
from torch.nn import functional
from torchvision import io

from bench.opencv_inputs import tensors


def on_device(source, nets, device="cuda"):
    """Decode by nvJPEG, and crop, resize and normalise on the GPU."""
    if isinstance(source, os.PathLike):
        image = io.decode_jpeg(io.read_file(str(source)), device=device)
    else:
        image = torch.from_numpy(source).to(device).permute(2, 0, 1)
    step = max(1, image.shape[1] // 128)
    lit = (image[0, ::step, ::step] > 10).to(torch.uint8).cpu().numpy()
    x, y, width, height = (step * value for value in cv2.boundingRect(lit))
    crop = image[None, :, y : y + height, x : x + width]
    across, down = (max(crop.shape[2:]) - extent for extent in (crop.shape[3], crop.shape[2]))
    margins = across // 2, across - across // 2, down // 2, down - down // 2
    square = functional.pad(crop, margins).float()
    return [
        functional.interpolate(square, net.preprocess.side, mode="bilinear", antialias=True)
        for net in nets
    ]


def _normaliser(net, device):
    mean, std = (
        255 * torch.tensor(values, device=device)[:, None, None]
        for values in (net.preprocess.mean, net.preprocess.std)
    )
    return lambda pixels: (pixels - mean) / std


def pytorch(nets, device="cuda"):
    """FP16 and channels last, compiled in the mode that replays CUDA graphs."""
    modules = [n.module().to(device, torch.half, memory_format=torch.channels_last) for n in nets]
    normalisers = [_normaliser(net, device) for net in nets]

    @torch.compile(mode="reduce-overhead", dynamic=False)
    def forward(squares):
        steps = zip(modules, normalisers, squares, strict=True)
        return torch.cat([module(normalise(each).half())[0] for module, normalise, each in steps])

    @torch.inference_mode()
    def run(source):
        return [forward(on_device(source, nets, device)).float().cpu().numpy()]

    return run


def plain_tensorrt(nets, plans):
    """Buffers that are bound once, and every engine in one CUDA graph."""
    from eyedge.runtime.tensorrt.library import LOGGER, trt

    runtime, stream, graph = trt.Runtime(LOGGER), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    engines = [runtime.deserialize_cuda_engine(plan.read_bytes()) for plan in plans]
    contexts = [engine.create_execution_context() for engine in engines]
    buffers = [
        {name: torch.zeros(tuple(engine.get_tensor_shape(name)), device="cuda") for name in engine}
        for engine in engines
    ]
    for context, bound in zip(contexts, buffers, strict=True):
        for name, tensor in bound.items():
            context.set_tensor_address(name, tensor.data_ptr())
    normalisers = [_normaliser(net, "cuda") for net in nets]

    def enqueue():
        for context in contexts:
            assert context.execute_async_v3(stream.cuda_stream)

    torch.cuda.synchronize()
    enqueue()
    with torch.cuda.graph(graph, stream=stream):
        enqueue()

    def run(source):
        steps = zip(buffers, normalisers, on_device(source, nets), strict=True)
        for bound, normalise, square in steps:
            bound["image"].copy_(normalise(square))
        graph.replay()
        return [torch.cat([bound["logits"][0] for bound in buffers]).cpu().numpy()]

    run.needs = runtime, engines, contexts
    return run


def trtutils(nets, plans):
    """It needs TensorRT proper, and not TensorRT-RTX."""
    from trtutils import TRTEngine

    engines = [TRTEngine(plan, warmup=True) for plan in plans]
    places = [[len(shape) for shape, _ in engine.output_spec].index(2) for engine in engines]
    return lambda source: [
        engine.execute([tensor])[place][0]
        for engine, place, tensor in zip(engines, places, _on_host(source, nets), strict=True)
    ]


def polygraphy(nets, plans):
    from eyedge.runtime.tensorrt.library import trt

    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = str(int(trt.__name__ != "tensorrt"))
    from polygraphy.backend.trt import EngineFromBytes, TrtRunner

    runners = [TrtRunner(EngineFromBytes(plan.read_bytes())) for plan in plans]
    for runner in runners:
        runner.activate()
    return lambda source: [
        runner.infer({"image": tensor}, check_inputs=False)["logits"][0].copy()
        for runner, tensor in zip(runners, _on_host(source, nets), strict=True)
    ]


def _on_host(source, nets):
    if isinstance(source, os.PathLike):
        return tensors(cv2.imread(str(source)), nets)
    return tensors(cv2.cvtColor(source, cv2.COLOR_RGB2BGR), nets)
