import platform
import subprocess
import sys

import numpy as np
import onnx
import pytest

from eyedge import Screener
from eyedge.errors import BackendError
from eyedge.pack import PRECISIONS

X86 = platform.machine() in ("x86_64", "AMD64")
CPU_BACKENDS = ["onnxruntime", *["openvino"] * X86]


@pytest.fixture(scope="module")
def reference(diseased):
    with Screener(backend="onnxruntime", precision="fp32") as screener:
        return screener.screen(diseased[:, ::-1])


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "eyedge.runtime.tensorrt.runner", None)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_every_back_end_agrees_with_the_reference(reference, diseased, backend, precision):
    with Screener(backend=backend, precision=precision) as screener:
        result = screener.screen(diseased[:, ::-1])
    assert (result.backend, result.precision, result.decision) == (backend, precision, "refer")
    for name, wanted in reference.findings.items():
        margin = 0.05 if precision == "int8" else 0.005
        assert result.findings[name].probability == pytest.approx(wanted.probability, abs=margin)


@pytest.mark.usefixtures("no_gpu")
def test_auto_takes_the_fastest_in_int8():
    with Screener() as screener:
        assert (screener.backend, screener.precision) == (CPU_BACKENDS[-1], "int8")


@pytest.mark.usefixtures("no_gpu")
def test_auto_falls_back_but_a_named_back_end_does_not(monkeypatch):
    monkeypatch.setitem(sys.modules, "eyedge.runtime.openvino", None)
    with Screener() as screener:
        assert screener.backend == "onnxruntime"
    for name in ("tensorrt", "openvino"):
        with pytest.raises(BackendError, match=f"{name} is not available"):
            Screener(backend=name)


@pytest.mark.skipif(not X86, reason="needs two CPU back ends")
@pytest.mark.usefixtures("no_gpu")
def test_auto_says_when_it_passes_over_a_wrong_back_end(monkeypatch, caplog):
    constant = [[np.zeros((1, width), np.float32)] for width in (3, 8)]
    monkeypatch.setattr("eyedge.runtime.openvino.OpenVinoRunner._run", lambda *_: constant)
    with Screener() as screener:
        assert screener.backend == "onnxruntime"
    assert "openvino failed the golden check" in caplog.text


def _wrong_normalisation(manifest, _):
    manifest["models"][1]["preprocess"].update(mean=[0.5] * 3, std=[0.5] * 3)


def _wrong_size(manifest, _):
    manifest["models"][1]["preprocess"]["side"] = 224


def _not_onnx(_, folder):
    (folder / "detector.int8-cpu.onnx").write_text("not a graph")


def _then(operator):
    def edit(_, folder):
        path = folder / "detector.int8-cpu.onnx"
        model = onnx.load(path, load_external_data=False)
        next(node for node in model.graph.node if "logits" in node.output).output[0] = "before"
        model.graph.node.append(onnx.helper.make_node(operator, ["before"], ["logits"]))
        path.write_bytes(model.SerializeToString())

    return edit


@pytest.mark.parametrize("backend", CPU_BACKENDS)
@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (_wrong_normalisation, "failed the golden check"),
        (_then("Neg"), "failed the golden check"),
        (_then("Sqrt"), "not 8 finite numbers"),
        (_wrong_size, r"wanted .*\(1, 3, 224, 224\)"),
        (_not_onnx, "cannot load"),
    ],
)
def test_a_wrong_network_never_serves(edited_pack, backend, edit, cause):
    with pytest.raises(BackendError, match=cause):
        Screener(edited_pack(edit), backend)


@pytest.mark.skipif(not X86, reason="OpenVINO is for x86")
@pytest.mark.parametrize("folder", ["cache", "a-file/cache"], ids=["usable", "unwritable"])
def test_openvino_answers_the_same_whatever_its_cache(monkeypatch, tmp_path, healthy, folder):
    (tmp_path / "a-file").touch()
    monkeypatch.setenv("EYEDGE_CACHE", str(tmp_path / folder))
    cold, warm = (Screener(backend="openvino").screen(healthy) for _ in range(2))
    assert (cold.decision, cold) == ("no_referral", warm)
    assert len(list(tmp_path.rglob("*.openvino"))) == (2 if folder == "cache" else 0)


@pytest.mark.skipif(not X86, reason="OpenVINO is for x86")
def test_ctrl_c_is_heard_after_one_screener_has_replaced_another():
    script = """
import gc, signal, eyedge
screeners = [eyedge.Screener(backend="openvino") for _ in range(2)]
while screeners:
    screeners.pop(0).close()
    gc.collect()
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    print("heard")
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "heard\n"
