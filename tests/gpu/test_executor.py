"""What only a simulated GPU can show: the calls made, and what is left after a fault."""

import gc
import threading

import pytest

from eyedge import Screener
from eyedge.errors import BackendError
from eyedge.runtime import Runner
from eyedge.runtime.host import cache_folder


@pytest.fixture
def undecided():
    """Forget which precision was chosen, but keep the engines."""
    for choice in cache_folder().glob("*.precision"):
        choice.unlink()


def _assert_released(gpu):
    assert (gpu.allocations, gpu.graphs, gpu.owner, gpu.retained) == ({}, {}, None, 0)
    assert "eyedge-cuda" not in [thread.name for thread in threading.enumerate()]


def test_a_frame_is_one_call_one_upload_and_one_download(simulated, healthy, request):
    copies = {"upload": 1, "download": 1} if "discrete" in request.node.name else {}
    with Screener(backend="tensorrt") as screener:
        screener.screen(healthy)
        simulated.counts.clear()
        allocations = set(simulated.allocations)
        screener.screen(healthy[4:-3])
        assert simulated.counts == {"calls": 1, "kernel": 2, "engine": 2, **copies}
        assert set(simulated.allocations) == allocations
    _assert_released(simulated)


def test_the_gate_runs_no_detector(simulated, healthy):
    with Screener(backend="tensorrt") as screener:
        screener.gate(healthy)
        simulated.counts.clear()
        assert screener.gate(healthy)[0] == screener.screen(healthy).quality
        assert simulated.counts["engine"] == 1 + 2


def test_the_networks_are_timed_with_no_copy_and_no_kernel(simulated, healthy):
    with Screener(backend="tensorrt") as screener:
        counts = []
        for runs in (1, 1, 4):
            simulated.counts.clear()
            assert len(screener.runner.time_networks(healthy, ["detector"], runs)) == runs
            counts.append(simulated.counts.copy())
        assert counts[2] - counts[1] == {"calls": 3, "engine": 3}
        assert screener.screen(healthy).decision == "no_referral"
    _assert_released(simulated)


def test_a_screener_that_is_dropped_releases_the_gpu(simulated, healthy):
    assert Screener(backend="tensorrt").screen(healthy).decision == "no_referral"
    gc.collect()
    _assert_released(simulated)


def test_running_out_of_memory_while_loading_releases_the_gpu(simulated):
    def refuse(size):
        raise simulated.Error("out of memory")

    simulated.mem_alloc = refuse
    with pytest.raises(BackendError, match="out of memory"):
        Screener(backend="tensorrt")
    _assert_released(simulated)


def test_a_fault_is_an_error_and_never_the_previous_eyes_result(simulated, healthy, diseased):
    def fail(address, size):
        raise simulated.Error("unspecified launch failure")

    with Screener(backend="tensorrt") as screener:
        assert screener.screen(healthy).decision == "no_referral"
        simulated.memory = fail
        result = screener.screen(diseased)
    assert (result.decision, result.findings) == ("error", {})
    assert "launch failure" in result.error
    _assert_released(simulated)


def test_a_wrong_engine_is_refused_and_auto_moves_to_the_cpu(simulated, edited_pack, caplog):
    def miscompile(manifest, folder):
        for graph in manifest["models"][1]["graphs"]:
            if "tensorrt" in graph["targets"]:
                graph["tolerance"] = 1e-6

    pack = edited_pack(miscompile)
    with pytest.raises(BackendError, match="tensorrt failed the golden check"):
        Screener(pack, "tensorrt")
    with Screener(pack) as screener:
        assert screener.backend != "tensorrt"
    assert "golden check" in caplog.text
    _assert_released(simulated)


@pytest.mark.parametrize("simulated", ["jetson"], indirect=True)
@pytest.mark.parametrize(("int8", "chosen"), [(0.6, "int8"), (0.95, "fp16"), (None, "fp16")])
def test_int8_is_the_default_only_where_it_serves_and_is_faster(
    simulated, undecided, monkeypatch, int8, chosen
):
    def time_networks(runner, crop, models, runs):
        if (seconds := {"fp16": 1, "int8": int8}[runner.networks[-1].precision]) is None:
            raise BackendError("no INT8 here")
        return [seconds]

    monkeypatch.setattr(Runner, "time_networks", time_networks)
    for _ in range(2):  # the second start goes by the first one's choice
        with Screener(backend="tensorrt") as screener:
            assert screener.precision == chosen
        monkeypatch.setattr(Runner, "time_networks", None)
    _assert_released(simulated)
