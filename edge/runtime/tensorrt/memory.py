"""Memory that both the CPU and the GPU use."""

from typing import Any

import numpy as np
import pycuda.driver as cuda
from numpy.typing import NDArray


class SharedBuffer:
    """Pinned bytes at `host`, which the GPU sees at `address`.

    When `mapped`, as on a Jetson, the two are the same memory and the copies do nothing.
    """

    def __init__(self, size: int, mapped: bool) -> None:
        flags = cuda.host_alloc_flags.DEVICEMAP if mapped else 0
        self.host: NDArray[np.uint8] = cuda.pagelocked_empty(size, np.uint8, mem_flags=flags)
        self._pinned: Any = self.host.base
        self._device: Any = None
        try:
            if not mapped:
                self._device = cuda.mem_alloc(size)
            self.address = int(self._pinned.get_device_pointer() if mapped else self._device)
        except cuda.Error:
            self.free()
            raise

    def upload(self, size: int, stream: Any) -> None:
        """Enqueue the copy of the first `size` bytes to the GPU."""
        if self._device is not None:
            cuda.memcpy_htod_async(self.address, self.host[:size], stream)

    def download(self, stream: Any) -> None:
        """Enqueue the copy of every byte from the GPU."""
        if self._device is not None:
            cuda.memcpy_dtoh_async(self.host, self.address, stream)

    def free(self) -> None:
        """Release both sides. No view of `host` may outlive this."""
        del self.host
        self._pinned.free()
        if self._device is not None:
            self._device.free()
