import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from eyedge.runtime import cache


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", bytes.swapcase])
def test_a_damaged_entry_is_rebuilt(tmp_path, damage):
    path = tmp_path / "a.engine"
    cache.read_or_build(path, lambda: b"first")
    assert cache.read_or_build(path, lambda: b"second") == b"first"
    path.write_bytes(damage(path.read_bytes()))
    assert cache.read_or_build(path, lambda: b"third") == b"third"


def test_simultaneous_starts_build_once(tmp_path):
    builds, together = [], threading.Barrier(3)

    def build():
        builds.append(1)
        time.sleep(0.1)
        return b"engine"

    def start(_):
        together.wait()
        return cache.read_or_build(tmp_path / "a.engine", build)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(start, range(3))) == [b"engine"] * 3
    assert builds == [1]
