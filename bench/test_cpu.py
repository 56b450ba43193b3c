"""File to result on the CPU, one image at a time and by the folder."""

import functools
import itertools

import numpy as np
import pytest

from bench import networks, peers
from eyedge import Screener
from eyedge.evaluation.speed.inputs import LARGE, SMALL
from eyedge.pack import Pack

EYEDGE, FIVE_IN_EYEDGE = ("bundled", "eyedge"), ("five-cnns", "eyedge")
PEERS = ["openvino-nncf", "onnxruntime-int8", "onnxruntime", "pytorch-compiled", "pytorch"]
QUARTER = "-quarter-scale"  # for a user who knows the camera, and that a quarter is enough
PIPELINES = [
    EYEDGE,
    ("bundled", "openvino"),
    ("bundled", "openvino" + QUARTER),
    *(("resnet18", peer) for peer in [*PEERS, PEERS[0] + QUARTER]),
    FIVE_IN_EYEDGE,
    *(("five-cnns", peer) for peer in [*PEERS, PEERS[0] + QUARTER]),
]
BATCHED = [EYEDGE, ("resnet18", PEERS[0]), ("resnet18", PEERS[0] + QUARTER)]
LAPS, ROUNDS = 12, {"bundled": 8, "resnet18": 8, "five-cnns": 3}
FOLDER, PART = 1000, 50


def cases(pipelines, laps):
    return pytest.mark.parametrize(
        ("size", "lap", "nets", "name"),
        [
            (size, lap, nets, name)
            for size, lap, (nets, name) in itertools.product([LARGE, SMALL], range(laps), pipelines)
            if size == LARGE or not name.endswith(QUARTER)
        ],
    )


class Pipelines:
    """Builds each when it is first asked for. Exported graphs are kept in pytest's cache."""

    def __init__(self, config, calibration):
        self._five, self._calibration = config.getoption("--five-cnns"), calibration
        self._scratch = config.cache.mkdir("peers")
        self.one, self.many = functools.cache(self._one), functools.cache(self._many)

    def _one(self, family, name):
        nets = self._nets(family)
        if name == "eyedge":
            screener = Screener(None if family == "bundled" else self._five / "pack", "openvino")
            return lambda path: list(screener.examine(path).inference.logits.values())
        if name.startswith("pytorch"):
            return peers.pytorch(nets, compiled=name == "pytorch-compiled")
        if name.startswith("onnxruntime"):
            return peers.onnx_runtime(nets, self._graphs(family, name))
        return peers.open_vino(nets, self._graphs(family, name), _flags(name))

    def _many(self, family, name):
        if name == "eyedge":
            screener = Screener(backend="openvino", bulk=True)
            return lambda paths: [each.inference.logits for each in screener.examine_many(paths)]
        [net], [graph] = self._nets(family), self._graphs(family, name)
        return peers.open_vino_batched(net, graph, _flags(name))

    def _nets(self, family):
        if family == "five-cnns":
            return networks.five_cnns(self._five or pytest.skip("needs --five-cnns"))
        return getattr(networks, family)()

    def _graphs(self, family, name):
        if family == "bundled":
            return [network.path for network in Pack().networks("cpu", "int8")]
        folder = self._five if family == "five-cnns" else self._scratch
        nets = self._nets(family)
        graphs = [net.graph(folder) for net in nets]
        if name == "onnxruntime":
            return graphs
        quantise = peers.quantised_by_nncf if "nncf" in name else peers.quantised_by_onnx_runtime
        return [quantise(*each, self._calibration) for each in zip(nets, graphs, strict=True)]


def _flags(name):
    return peers.QUARTER if name.endswith(QUARTER) else peers.FULL


@pytest.fixture(scope="session")
def pipelines(request, photographs):
    return Pipelines(request.config, photographs[LARGE][:12])


@cases(PIPELINES, LAPS)
def test_one_at_a_time(race, pipelines, photographs, size, lap, nets, name):
    run, files = pipelines.one(nets, name), photographs[size]
    race(size, f"{nets}: {name}", run, files, lap, ROUNDS[nets])

    # The same work: the same logits. Default quantisers do not keep those of the five CNNs.
    if lap == 0 and name != "eyedge":
        reference = pipelines.one(nets, "eyedge" if nets == "bundled" else "pytorch")
        got, wanted = (np.concatenate(each(files[0])) for each in (run, reference))
        if nets != "five-cnns" or not any(lossy in name for lossy in ("nncf", "int8")):
            assert np.corrcoef(got, wanted)[0, 1] > 0.95


@cases(BATCHED, FOLDER // PART)
def test_folder(race, pipelines, photographs, size, lap, nets, name):
    """A thousand files, in parts, so that the pipelines can take turns."""
    folder = list(itertools.islice(itertools.cycle(photographs[size]), FOLDER))
    parts = [folder[start : start + PART] for start in range(0, FOLDER, PART)]
    work, run = f"{size}, {PART} files of a folder", pipelines.many(nets, name)
    results = race(work, f"{nets}: {name}", run, parts, lap, rounds=1, warm_up=0)
    assert len(results) == PART
    assert all(map(len, results))
