"""A call as a chain of kernels with one argument."""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch

from kernel_runtime.calls import Base, Call, Launch, Output
from kernel_runtime.device import Device, Kernel, row_major

Link = tuple[Kernel, int]  # with its number of thread blocks

_ADDRESSES = {"a": Base.INPUT, "l": Base.FIRST_OUTPUT, "scratch": Base.SCRATCH}


class Chain:
    """`job` has the addresses `a`, `l` and `scratch`, and the sizes `batch` and `n`."""

    def __init__(
        self, device: Device, job: ctypes.Structure, links: Sequence[Link], scratch_words: int = 0
    ) -> None:
        self._device, self._job, self._links, self._scratch_words = device, job, links, scratch_words

    def call(self) -> Call:
        launches = [Launch(*link, self._job, _ADDRESSES) for link in self._links]
        shape = self._job.batch, self._job.n, self._job.n
        lower = Output(*row_major(*shape)[:2])
        return Call(self._device, launches, shape, [lower], 4 * self._scratch_words, takes_views=False)

    def factor(self, a: torch.Tensor) -> torch.Tensor:
        """The same from Python. `a` is contiguous, and aligned to 16 bytes."""
        out, scratch = (self._device.empty(*row_major(*shape)) for shape in (a.shape, [self._scratch_words]))
        job = type(self._job).from_buffer_copy(self._job)
        job.a, job.l, job.scratch = a.data_ptr(), out.data_ptr(), scratch.data_ptr()
        self._enqueue(a, job)
        return out

    def _enqueue(self, a: torch.Tensor, job: Any) -> None:
        for kernel, blocks in self._links:
            kernel.launch(blocks, 0, job)
