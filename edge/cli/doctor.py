"""Report what is installed, which back end will serve, and what to do about each problem.

Exits 0 if a back end can serve and nothing is marked as a problem.
"""

import argparse
import importlib.metadata
import platform
import sys
from collections.abc import Iterator
from typing import Literal, NamedTuple

from eyedge.errors import BackendUnavailableError, EyedgeError

_OLDEST_L4T = (36, 4)  # JetPack 6.1, the first with TensorRT 10.3
_BASE_LIBRARIES = ("numpy", "cv2", "PIL", "simplejpeg", "msgspec")
_GPU_EXTRA = 'run `pip install ".[gpu]"` in the eyedge checkout, with nvcc on the PATH'
_REINSTALL = "run `pip install .` in the eyedge checkout"
_JETPACK = (
    "run `sudo apt install nvidia-jetpack`, make the virtual environment with "
    "`--system-site-packages`, uninstall any opencv-python wheel, "
    "and on JetPack 6 keep NumPy below 2"
)


class Check(NamedTuple):
    state: Literal["ok", "absent", "PROBLEM"]
    subject: str
    detail: str
    remedy: str = ""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pack", help="the pack to try (default: the bundled pack)")


def run(arguments: argparse.Namespace) -> int:
    healthy = True
    for check in _checks(arguments.pack):
        print(f"{check.state:8} {check.subject:12} {check.detail}", flush=True)
        if check.remedy:
            print(f"{'':21} To fix: {check.remedy}.")
        healthy &= check.state != "PROBLEM"
    return 0 if healthy else 1


def _checks(pack: str | None) -> Iterator[Check]:
    python = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    yield Check("ok", "eyedge", f"{importlib.metadata.version('eyedge')}, {python}")
    remedy = _JETPACK if "tegra" in platform.release() else _REINSTALL
    libraries = [_library(name, remedy) for name in _BASE_LIBRARIES]
    yield from libraries
    if all(check.state == "ok" for check in libraries):
        yield from _jetson()
        yield from _backends(pack)


def _library(name: str, remedy: str) -> Check:
    try:
        return Check("ok", name, importlib.import_module(name).__version__)
    except ImportError as error:
        return Check("PROBLEM", name, str(error), remedy)


# The rest import eyedge late, because it cannot load while a base library is broken.


def _jetson() -> Iterator[Check]:
    from eyedge.runtime.host import find_nvcc, l4t_release

    if (release := l4t_release()) is None:
        return
    detail = f"Jetson Linux {'.'.join(map(str, release))}"
    if release < _OLDEST_L4T:
        detail += " has TensorRT 8, which eyedge does not support"
        yield Check("PROBLEM", "Jetson", detail, "install JetPack 6.1 or later")
    else:
        yield Check("ok", "Jetson", detail)
    if nvcc := find_nvcc():
        yield Check("ok", "nvcc", nvcc)
    else:
        yield Check("PROBLEM", "nvcc", "not found", "run `sudo apt install nvidia-jetpack`")


def _backends(path: str | None) -> Iterator[Check]:
    from eyedge.pack import Pack
    from eyedge.runtime import BACKENDS, open_runner

    try:
        pack = Pack(path, modality=None)
    except EyedgeError as error:
        yield Check("PROBLEM", "pack", str(error), "copy the pack again from where it was made")
        return
    yield Check("ok", "pack", f"{pack.label}; every file matches its hash")

    working = []
    for name in BACKENDS:
        try:
            runner, precision = open_runner(pack, name)
        except BackendUnavailableError as error:
            yield _absent(name, error)
        except EyedgeError as error:
            yield Check("PROBLEM", name, str(error), _failure_remedy(name))
        else:
            runner.close()
            graphs = ", ".join(network.path.name for network in runner.graphs)
            yield Check("ok", name, f"{_version(name)} reproduces the golden outputs: {graphs}")
            working.append(f"{name} in {precision}")
    if working:
        yield Check("ok", "will serve", f"{working[0]}, the fastest that passed")
    else:
        yield Check("PROBLEM", "will serve", "nothing", "put right one of the back ends above")


def _absent(name: str, error: BackendUnavailableError) -> Check:
    """A missing back end is a problem only on the hardware that it is for."""
    from eyedge.runtime.host import has_nvidia_gpu, l4t_release

    if name == "tensorrt" and l4t_release():
        return Check(
            "PROBLEM", name, str(error), f"{_GPU_EXTRA}; if TensorRT is missing, {_JETPACK}"
        )
    if name == "tensorrt" and has_nvidia_gpu():
        return Check("PROBLEM", name, str(error), _GPU_EXTRA)
    if name == "tensorrt":
        return Check("absent", name, "this machine has no NVIDIA GPU")
    if name == "openvino" and platform.machine() not in ("x86_64", "AMD64"):
        return Check("absent", name, "it is for x86 machines")
    return Check("PROBLEM", name, str(error), _REINSTALL)


def _failure_remedy(name: str) -> str:
    from eyedge.runtime.host import cache_folder

    wider = "try `eyedge screen` with a wider `--precision`, and upgrade the runtime"
    if name == "tensorrt":
        return f"delete {cache_folder()} to rebuild the engines; if that fails, {wider}"
    return wider


def _version(backend: str) -> str:
    if backend == "tensorrt":
        from eyedge.runtime.tensorrt.library import trt

        return f"{trt.__name__} {trt.__version__}"
    return str(sys.modules[backend].__version__).partition("-")[0]
