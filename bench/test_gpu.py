"""Frame or file to result on a GPU, with the bundled pack's networks."""

import functools
import importlib.util
import itertools

import numpy as np
import pytest
import torch

from bench import gpu_peers, networks
from eyedge import Screener
from eyedge.errors import BackendUnavailableError
from eyedge.evaluation.speed.inputs import FRAME, LARGE
from eyedge.imaging import load_view

pytestmark = pytest.mark.gpu
ALONE = "the networks alone"
PIPELINES = ["eyedge", "pytorch", "plain_tensorrt", "trtutils", "polygraphy"]
NEEDS = {"trtutils": ["trtutils", "tensorrt"], "polygraphy": ["polygraphy"]}
LAPS, ROUNDS = 8, 50


@pytest.fixture(scope="session")
def screener():
    try:
        with Screener(backend="tensorrt") as opened:
            yield opened
    except BackendUnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def pipeline(screener, tmp_path_factory):
    from eyedge.runtime.tensorrt.runner import plans_for

    plans, scratch = [], tmp_path_factory.mktemp("engines")
    for index, plan in enumerate(plans_for(screener.runner.networks)):
        plans.append(scratch / f"{index}.engine")
        plans[-1].write_bytes(plan)

    @functools.cache
    def pipeline(name):
        if name == "eyedge":
            return lambda source: list(screener.examine(source).inference.logits.values())
        if missing := [each for each in NEEDS.get(name, []) if not importlib.util.find_spec(each)]:
            pytest.skip(f"{name} needs {missing}")
        if name not in NEEDS and not torch.cuda.is_available():
            pytest.skip(f"{name} needs a PyTorch that has CUDA")
        if name == "pytorch":
            return gpu_peers.pytorch(networks.bundled())
        return getattr(gpu_peers, name)(networks.bundled(), plans)

    return pipeline


@pytest.mark.parametrize(
    ("size", "lap", "name"), list(itertools.product([FRAME, LARGE], range(LAPS), PIPELINES))
)
def test_one_at_a_time(race, timings, screener, pipeline, photographs, size, lap, name):
    sources = list(map(np.load, photographs[size])) if size == FRAME else photographs[size]
    run, work = pipeline(name), f"{size}, GPU"
    race(work, name, run, sources, lap, ROUNDS, warm_up=5)

    got, wanted = (np.concatenate(each(sources[0])) for each in (run, pipeline("eyedge")))
    assert got.shape == wanted.shape
    if name == "eyedge":
        crop = load_view(sources[0], screener.pack.manifest.side).pixels
        models = [model.name for model in screener.pack.manifest.models]
        timings[work][ALONE] += screener.runner.time_networks(crop, models, ROUNDS)
    elif name != "pytorch":  # which has the architectures, but not the weights
        assert np.corrcoef(got, wanted)[0, 1] > 0.95
