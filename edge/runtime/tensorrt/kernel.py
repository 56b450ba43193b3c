"""Compile and call the preprocessing kernel."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eyedge.errors import BackendError
from eyedge.imaging import Pixels, Preprocess
from eyedge.runtime import cache
from eyedge.runtime.host import find_nvcc, l4t_release

SOURCE = Path(__file__).with_name("preprocess.cu")
HEADER_BYTES = 8
_BLOCK = (32, 8, 1)


def compile_kernel(architecture: str) -> bytes:
    """Return the kernel's cubin for a GPU architecture such as "sm_87"."""

    def build() -> bytes:
        if (nvcc := find_nvcc()) is None:
            raise BackendError("nvcc is neither on the PATH nor in /usr/local/cuda/bin")
        with tempfile.TemporaryDirectory(prefix="eyedge-") as scratch:
            cubin = Path(scratch, "preprocess.cubin")
            command = [nvcc, "--cubin", f"--gpu-architecture={architecture}", "-o", str(cubin)]
            done = subprocess.run([*command, SOURCE], capture_output=True, text=True, check=False)
            if done.returncode:
                raise BackendError(f"nvcc cannot compile {SOURCE.name}: {done.stderr.strip()}")
            return cubin.read_bytes()

    key = (SOURCE.read_bytes(), architecture, l4t_release())
    return cache.read_or_build(cache.entry("cubin", *key), build)


def stage(crop: Pixels, buffer: NDArray[np.uint8]) -> None:
    """Lay a crop out as the kernel reads it: width, height, then the rows with no gaps."""
    buffer[:HEADER_BYTES].view(np.int32)[:] = crop.shape[1], crop.shape[0]
    buffer[HEADER_BYTES : HEADER_BYTES + crop.size].reshape(crop.shape)[:] = crop


class Kernel:
    """The kernel in a loaded pycuda module."""

    def __init__(self, module: Any) -> None:
        self._function = module.get_function("preprocess")
        self._function.prepare("PPiiffffff")

    def launch(self, crop: int, tensor: int, preprocess: Preprocess, stream: Any) -> None:
        """Enqueue it, from the staged crop to the tensor at these device addresses."""
        side, bicubic = preprocess.side, int(preprocess.filter == "bicubic")
        grid = (-(-side // _BLOCK[0]), -(-side // _BLOCK[1]))
        affine = np.concatenate(preprocess.affine()).tolist()
        self._function.prepared_async_call(
            grid, _BLOCK, stream, crop, tensor, side, bicubic, *affine
        )
