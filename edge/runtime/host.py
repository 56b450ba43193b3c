"""Facts about the machine that eyedge is running on."""

import os
import re
import shutil
import sys
from pathlib import Path

import platformdirs

L4T_RELEASE_FILE = Path("/etc/nv_tegra_release")


def l4t_release() -> tuple[int, ...] | None:
    """The Jetson Linux release, such as (36, 4, 3), or None on any other machine."""
    if not L4T_RELEASE_FILE.exists():
        return None
    found = re.search(r"R(\d+).*?REVISION: ([\d.]*\d)", L4T_RELEASE_FILE.read_text())
    return (int(found[1]), *map(int, found[2].split("."))) if found else None


def usable_cores() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def has_nvidia_gpu() -> bool:
    """Whether NVIDIA's driver is installed, whatever the state of the Python libraries."""
    return shutil.which("nvidia-smi") is not None


def find_nvcc() -> str | None:
    """The CUDA compiler. JetPack installs it, but not on the PATH."""
    return shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")


def state_folder() -> Path:
    """Where eyedge remembers which files of a watched folder it has handled."""
    return Path(os.environ.get("EYEDGE_STATE") or platformdirs.user_state_dir("eyedge"))


def cache_folder() -> Path:
    """Where built engines and compiled models are kept. Everything in it can be rebuilt."""
    return Path(os.environ.get("EYEDGE_CACHE") or platformdirs.user_cache_dir("eyedge"))
