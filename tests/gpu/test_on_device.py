"""What `make test-gpu` runs on real hardware. Without a GPU the same tests run simulated."""

import importlib
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from eyedge import Given, OctAnalyser, Screener
from eyedge.export.drawn_scans import draw_scan
from eyedge.imaging import Preprocess, crop_fundus
from eyedge.pack import PRECISIONS, Pack
from eyedge.runtime.tensorrt import kernel

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _module(name):
    return importlib.import_module(f"eyedge.runtime.tensorrt.{name}")


@pytest.fixture
def run_kernel(gpu):
    device = gpu.Device(0)
    context = device.retain_primary_context()
    context.push()
    mapped = bool(device.get_attribute(gpu.device_attribute.INTEGRATED))

    def run_kernel(crop, preprocess):
        cubin = kernel.compile_kernel("sm_{}{}".format(*device.compute_capability()))
        module, stream = gpu.module_from_buffer(cubin), gpu.Stream()
        source = _module("memory").SharedBuffer(kernel.HEADER_BYTES + crop.size, mapped)
        result = _module("memory").SharedBuffer(12 * preprocess.side**2, mapped)
        kernel.stage(crop, source.host)
        source.upload(source.host.size, stream)
        kernel.Kernel(module).launch(source.address, result.address, preprocess, stream)
        result.download(stream)
        stream.synchronize()
        tensor = result.host.view(np.float32).reshape(1, 3, preprocess.side, -1).copy()
        source.free()
        result.free()
        return tensor

    yield run_kernel
    context.pop()
    context.detach()


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_the_kernel_matches_the_preprocessing_definition(run_kernel, method):
    rng = np.random.default_rng(0)
    cases = [(448, 448, 448), (712, 853, 448), (2848, 3401, 224), (130, 97, 299), (1, 50, 32)]
    for height, width, side in [*cases, *rng.integers(32, 600, (10, 3)).tolist()]:
        noise = rng.integers(256, size=(height, width + 5, 3), dtype=np.uint8)[::-1, 2:-3]
        preprocess = Preprocess(side, method, MEAN, STD)
        levels = np.abs(run_kernel(noise, preprocess) - preprocess(noise))[0].T * 255 * STD
        # Pillow's weights are fixed-point, so a sum near a half may round the other way.
        assert levels.max() < 2.01
        assert levels.mean() < 0.03


def test_graph_replay_equals_plain_launches(gpu, healthy, diseased, monkeypatch, request):
    large = np.asarray(Image.fromarray(diseased).resize((2000, 1700)))  # outgrows the buffer
    crops = [healthy, diseased, healthy[:, ::-1], diseased[3:], large, healthy, large[5:], diseased]
    module, networks = _module("runner"), Pack().networks("tensorrt", "fp16")

    def outputs(replay):
        with closing(module.TensorRtRunner(networks, replay=replay)) as runner:
            return np.array([np.concatenate([*runner.run(crop).values()]) for crop in crops])

    plain = outputs(replay=False)
    assert np.abs(plain[0] - plain[1]).max() > 5
    np.testing.assert_allclose(outputs(replay=True), plain, atol=1e-3)
    if "real" in request.node.name:  # any GPU can use the mapped memory that a Jetson does
        pipeline = module.Pipeline
        monkeypatch.setattr(module, "Pipeline", lambda _, replay: pipeline(True, replay))
        np.testing.assert_allclose(outputs(replay=True), plain, atol=1e-3)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_engines_agree_with_the_cpu_reference(gpu, needs_int8, healthy, diseased, precision):
    if precision == "int8":
        needs_int8()
    eye = crop_fundus(healthy)
    faint = np.asarray(Image.fromarray(eye).resize((512, 512)))[35:-36] // 4 * 3 + diseased // 4
    eyes = [healthy, diseased[:, ::-1], faint]
    with Screener(backend="onnxruntime", precision="fp32") as reference:
        wanted = list(reference.screen_many(eyes))
    with Screener(backend="tensorrt", precision=precision) as screener:
        got = list(screener.screen_many(eyes))
    margin = {"fp32": 0.002, "fp16": 0.02, "int8": 0.1}[precision]
    for ours, theirs in zip(got, wanted, strict=True):
        assert (ours.backend, ours.decision) == ("tensorrt", theirs.decision)
        assert ours.quality.score == pytest.approx(theirs.quality.score, abs=0.05)
        for name, finding in theirs.findings.items():
            assert ours.findings[name].probability == pytest.approx(finding.probability, abs=margin)


def test_engines_give_the_references_evidence_maps(gpu, diseased):
    with Screener(backend="onnxruntime", precision="fp32") as reference:
        wanted = reference.examine(diseased).inference.evidence["detector"]
    with Screener(backend="tensorrt") as screener:
        screener.gate(diseased)
        got = screener.examine(diseased).inference.evidence["detector"]
    assert np.corrcoef(got.ravel(), wanted.ravel())[0, 1] > 0.95


def test_auto_takes_the_gpu_and_any_thread_may_call(gpu, healthy, diseased):
    with Screener() as screener, ThreadPoolExecutor(3) as pool:
        results = list(pool.map(screener.screen, [healthy, diseased] * 3))
    assert screener.backend == "tensorrt"
    assert [result.decision for result in results] == ["no_referral", "refer"] * 3


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_build_shows_the_precision_of_each_layer(gpu, needs_int8, cli, precision):
    if precision == "int8":
        needs_int8()
    status, out, err = cli("build", "--backend", "tensorrt", "--precision", precision)
    assert status == 0, err
    quality, detector = re.split(r"^detector\S*$", out, flags=re.MULTILINE)
    assert "  int8 " not in quality
    assert detector.count(f"  {precision} ") >= 10


def test_the_segmenter_measures_as_it_does_on_the_cpu(gpu, save):
    file, means = save(draw_scan(80, 7)[0], "circle.png"), []
    stated = Given(eye="left", pattern="circle", depth_um=3.87, across_um=28.6)
    for backend in ("tensorrt", "onnxruntime"):
        with OctAnalyser(None, backend) as analyser:
            means.append(analyser.analyse(file, stated)[0].result.cprnfl_um.mean)
    assert means[0] == pytest.approx(means[1], abs=1)


@pytest.mark.parametrize("gpu", [pytest.param("real", marks=pytest.mark.gpu)], indirect=True)
def test_after_a_real_fault_the_next_eye_gets_its_own_result(gpu, save, healthy, diseased):
    """The fault spoils the CUDA context, so it gets a process of its own."""
    script = """
import sys, eyedge
from eyedge.runtime.tensorrt.kernel import Kernel

with eyedge.Screener() as screener:
    print(screener.screen(sys.argv[1]).decision, screener.backend)
    launch = Kernel.launch
    def read_address_zero(kernel, crop, *rest):
        Kernel.launch = launch
        launch(kernel, 0, *rest)
    Kernel.launch = read_address_zero
    print(screener.screen(sys.argv[2]).decision)
"""
    larger = np.asarray(Image.fromarray(diseased).resize((1500, 1300)))  # so it is not a replay
    files = save(healthy, "healthy.bmp"), save(larger, "diseased.bmp")
    done = subprocess.run([sys.executable, "-c", script, *files], capture_output=True, text=True)
    assert done.stdout.split() == ["no_referral", "tensorrt", "refer"], done.stderr
    assert (done.returncode, "Opening the back end again" in done.stderr) == (0, True), done.stderr
