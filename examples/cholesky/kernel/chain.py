"""A call as a chain of kernels with one argument, each allowed to start while the one ahead still runs."""

import ctypes
import threading
from collections.abc import Sequence

import torch

from kernel_runtime.device import Device, Kernel, row_major
from kernel_runtime.driver import LaunchConfig

# The driver's CUlaunchAttribute for a programmatic dependent launch.
_EARLY_START = (ctypes.c_int * 18)(6, 0, 1)
_Send = ctypes.CFUNCTYPE(ctypes.c_int)


class Launch:
    """The kernel must call `await_kernel_ahead()` first. It runs on the default queue."""

    def __init__(self, kernel: Kernel, blocks: int) -> None:
        self.kernel, self._send = kernel, _Send(kernel.addresses[0])
        self.config = LaunchConfig(blocks, 1, 1, kernel.threads, 1, 1, kernel.shared_bytes)
        self.config.attributes = ctypes.addressof(_EARLY_START)
        self.config.attribute_count = kernel.starts_early

    def __call__(self, job: ctypes.Structure) -> None:
        function, parameter = map(ctypes.c_void_p, (self.kernel.addresses[1], ctypes.addressof(job)))
        if self._send(ctypes.byref(self.config), function, ctypes.byref(parameter), None):
            self.kernel.launch(self.config.blocks, 0, job)  # perhaps another device is current


class Chain:
    """`job` begins with the addresses of A, L and the scratch memory, and has the fields `batch` and `n`."""

    def __init__(
        self, device: Device, job: ctypes.Structure, launches: Sequence[Launch], scratch_words: int = 0
    ) -> None:
        self.device, self.job, self.launches, self.scratch_words = device, job, launches, scratch_words
        self._lock = threading.Lock()

    def factor(self, a: torch.Tensor) -> torch.Tensor:
        """`a` is contiguous, and aligned to 16 bytes."""
        out, scratch = (self.device.empty(*row_major(*shape)) for shape in (a.shape, [self.scratch_words]))
        with self._lock:
            self.job.a, self.job.l, self.job.scratch = a.data_ptr(), out.data_ptr(), scratch.data_ptr()
            self.enqueue(a)
        return out

    def enqueue(self, a: torch.Tensor) -> None:
        for launch in self.launches:
            launch(self.job)
