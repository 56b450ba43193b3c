"""One image at a time, on the CPU. The pipelines take turns in laps, so they share any drift."""

import functools
import itertools

import cv2
import numpy as np
import pytest

from bench import peers
from eyedge import Screener

REDUCED = "openvino-int8-quarter-scale-decode"
PIPELINES = [
    "eyedge",
    "openvino-int8-nncf",
    "openvino-int8",
    REDUCED,
    "onnxruntime-int8",
    "pytorch",
]
LAPS, ROUNDS = 8, 12


@pytest.fixture(scope="session")
def pipeline(request, photographs):
    @functools.cache
    def pipeline(name):
        if name == "eyedge":
            screener = Screener(backend="openvino", precision="int8")
            return lambda path: [f.probability for f in screener.screen(path).findings.values()]
        if name == "openvino-int8-nncf":
            return peers.openvino_int8(peers.quantised_by_nncf(photographs["12 MP"]))
        if name == "openvino-int8":
            return peers.openvino_int8(peers.quantised_by_eyedge())
        if name == REDUCED:
            return peers.openvino_int8(peers.quantised_by_eyedge(), cv2.IMREAD_REDUCED_COLOR_4)
        if name == "onnxruntime-int8":
            return peers.onnxruntime_int8()
        checkpoint = request.config.getoption("--checkpoint")
        return peers.pytorch(checkpoint or pytest.skip("PyTorch needs --checkpoint"))

    return pipeline


@pytest.mark.parametrize(
    ("size", "lap", "name"),
    [
        (size, lap, name)
        for size, lap, name in itertools.product(["12 MP", "512 px"], range(LAPS), PIPELINES)
        if (size, name) != ("512 px", REDUCED)
    ],
)
def test_file_to_result(benchmark, pipeline, photographs, timings, size, lap, name):
    run, files = pipeline(name), photographs[size]
    upcoming = itertools.cycle(files)
    benchmark.group = size
    benchmark.pedantic(lambda: run(next(upcoming)), rounds=ROUNDS, warmup_rounds=2)
    timings[size][name] += benchmark.stats.stats.data

    # The same work: each pipeline gives nearly eyedge's probabilities. NNCF's default quantisation
    # of this network does not (docs/parity.md), and is timed all the same.
    file = files[lap % len(files)]
    if name != "openvino-int8-nncf":
        assert np.abs(np.subtract(run(file), pipeline("eyedge")(file))).mean() < 0.06
