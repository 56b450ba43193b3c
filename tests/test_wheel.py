"""The wheel, unpacked away from the checkout and run with the workstation's libraries hidden."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from eyedge.imaging import SAMPLE

ROOT = Path(__file__).parents[1]
AS_ON_A_DEVICE = """
import sys
sys.modules.update(dict.fromkeys(["torch", "timm", "onnx", "onnx_ir", "sklearn", "skimage"]))
sys.modules["scipy"] = None
sys.addaudithook(lambda event, _: event.startswith("socket.") and print(event, file=sys.stderr))
import eyedge.cli
assert eyedge.cli.__file__.startswith(sys.argv[1])
sys.exit(eyedge.cli.main(sys.argv[2:]))
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    work = tmp_path_factory.mktemp("wheel")
    ignored = shutil.ignore_patterns(".*", "build", "dist", "inputs", "*.egg-info")
    source = shutil.copytree(ROOT, work / "source", ignore=ignored)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", work, source]
    subprocess.run(build, capture_output=True, check=True)
    with zipfile.ZipFile(next(work.glob("*.whl"))) as wheel:
        wheel.extractall(work / "site")
    return work / "site"


def _run(installed, home, *words):
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(installed), "HOME": str(home)}
    command = [sys.executable, "-c", AS_ON_A_DEVICE, installed, *words]
    return subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_it_screens_with_no_torch_and_no_telemetry(installed, tmp_path, backend):
    pytest.importorskip(backend)
    done = _run(installed, tmp_path, "screen", SAMPLE, "--format", "jsonl", "--backend", backend)
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["precision"] == "int8"
    # Telemetry would have left a device id somewhere in the home folder.
    assert {file.parent.name for file in tmp_path.rglob("*") if file.is_file()} <= {"eyedge"}


@pytest.mark.parametrize("extra", ["export", "train"])
def test_a_command_whose_extra_is_missing_names_the_install_line(installed, tmp_path, extra):
    done = _run(installed, tmp_path, extra, "recipe.toml")
    assert done.returncode == 2
    assert f'pip install ".[{extra}]"' in done.stderr


def test_it_holds_the_kernel_and_a_pack_of_at_most_40_mb(installed):
    files = list((installed / "eyedge/pack/default").iterdir())
    assert sum(file.stat().st_size for file in files) <= 40e6
    assert "MODEL_CARD.md" in {file.name for file in files}
    assert (installed / "eyedge/runtime/tensorrt/preprocess.cu").exists()


@pytest.mark.parametrize("folder", ["edge/clinic", "edge/pack", "evaluation", "calibration"])
def test_it_holds_every_file(installed, folder):
    def listed(folder):
        files = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".pyc")
        return {file.relative_to(folder) for file in files}

    assert listed(installed / "eyedge" / folder.removeprefix("edge/")) == listed(ROOT / folder)


def test_the_install_scripts_pass_shellcheck(tool):
    subprocess.run([tool("shellcheck"), *ROOT.glob("deploy/*.sh")], check=True)


def test_pip_leaves_jetpacks_libraries_alone(installed):
    metadata = message_from_bytes(next(installed.glob("*.dist-info/METADATA")).read_bytes())
    jetpack_6 = {
        "platform_release": "5.15.148-tegra",
        "platform_machine": "aarch64",
        "python_version": "3.10",
        "extra": "gpu",
    }
    wanted = {
        f"{requirement.name}{requirement.specifier}"
        for requirement in map(Requirement, metadata.get_all("Requires-Dist"))
        if requirement.marker is None or requirement.marker.evaluate(jetpack_6)
    }
    assert {"numpy<2", "cuda-bindings<13"} < wanted
    assert not [name for name in wanted if name.startswith(("opencv", "tensorrt", "openvino"))]


def test_the_benchmark_runs_with_no_workstation_library(installed, tmp_path):
    words = ["--backend", "onnxruntime", "--precision", "fp32", "--runs", "1", "--warm-only"]
    done = _run(installed, tmp_path, "bench", SAMPLE, *words)
    assert done.returncode == 0, done.stdout + done.stderr
    assert next(tmp_path.glob("bench-*/report.html")).stat().st_size > 10_000


def test_the_parity_gate_runs_with_no_workstation_library(installed, tmp_path, short_study):
    done = _run(
        installed, tmp_path, "parity", short_study, "--precision", "int8", "--finding", "dr"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "socket." not in done.stderr
    assert next(tmp_path.glob("*-parity/parity.html")).stat().st_size > 10_000
