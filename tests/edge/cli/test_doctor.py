import sys

import pytest

from eyedge.runtime import host


@pytest.fixture(autouse=True)
def plain_machine(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "eyedge.runtime.tensorrt.runner", None)
    monkeypatch.setattr(host, "has_nvidia_gpu", lambda: False)
    monkeypatch.setattr(host, "L4T_RELEASE_FILE", tmp_path / "nv_tegra_release")


def test_a_machine_with_no_gpu_is_healthy(cli):
    status, out, _ = cli("doctor")
    assert status == 0
    assert "no NVIDIA GPU" in out
    assert "in int8, the fastest that passed" in out


def test_an_unused_gpu_is_a_problem(cli, monkeypatch):
    monkeypatch.setattr(host, "has_nvidia_gpu", lambda: True)
    status, out, _ = cli("doctor")
    assert status == 1
    assert 'pip install ".[gpu]"' in out


@pytest.mark.parametrize(
    ("release", "advice"),
    [
        ("# R35 (release), REVISION: 4.1, GCID: 1", "35.4.1 has TensorRT 8"),
        ("# R36 (release), REVISION: 3.0, GCID: 1", "install JetPack 6.1"),
        ("# R36 (release), REVISION: 4.3, GCID: 1", "--system-site-packages"),
    ],
)
def test_a_jetson_without_tensorrt_gets_advice(cli, release, advice):
    host.L4T_RELEASE_FILE.write_text(release)
    status, out, _ = cli("doctor")
    assert status == 1
    assert advice in out


def test_a_broken_base_library_is_reported(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    status, out, _ = cli("doctor")
    assert status == 1
    assert "PROBLEM  cv2" in out


def test_a_damaged_pack_is_reported(cli, edited_pack):
    folder = edited_pack()
    (folder / "quality.weights").write_text("")
    status, out, _ = cli("doctor", "--pack", folder)
    assert status == 1
    assert "quality.weights is damaged" in out
