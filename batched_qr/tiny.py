"""The route for matrices up to 64 × 64: one launch of cuda/tiny.cu, and one of cuda/tiny_q.cu for Q."""

import ctypes
import functools

import torch

from batched_qr.call import INPUT, OUTPUTS, geqrf_call
from kernel_runtime.calls import Call, Launch
from kernel_runtime.device import Device, Kernel, fields_of, row_major

TINY_SIDE = 64


class TinyJob(ctypes.Structure):
    """See cuda/tiny_job.cuh."""

    _fields_ = (
        *fields_of(ctypes.c_void_p, "a out tau q"),
        *fields_of(ctypes.c_longlong, "a_matrix a_row a_column out_matrix out_row tau_matrix"),
        *fields_of(ctypes.c_int, "m n q_columns"),
    )


def tiny_kernel(device: Device, side: int) -> Kernel:
    defines = {"WARPS": side // 32, "SHARED_BYTES": 4 * side * (side + 1) + 16}
    return device.kernel("tiny.cu", "tiny", defines, TinyJob)


def tiny_q_kernel(device: Device, side: int) -> Kernel:
    defines = {"WARPS": side // 32, "SHARED_BYTES": 4 * side * (side + 4)}
    return device.kernel("tiny_q.cu", "tiny_q", defines, TinyJob)


class TinyRoute:
    def __init__(self, device: Device, batch: int, m: int, n: int) -> None:
        self._device = device
        self._shape = batch, m, n
        self.side = 32 if max(m, n) <= 32 else TINY_SIDE
        self.factor = tiny_kernel(device, self.side)
        self._sizes = m * n, n, min(m, n), m, n  # the job's fields after A's strides
        self._h, self._tau = row_major(batch, m, n), row_major(batch, min(m, n))

    @functools.cached_property
    def _form_q(self) -> Kernel:
        return tiny_q_kernel(self._device, self.side)

    def geqrf(self, a: torch.Tensor, queue: int) -> tuple[torch.Tensor, torch.Tensor]:
        h, tau = self._device.empty(*self._h), self._device.empty(*self._tau)
        job = TinyJob(a.data_ptr(), h.data_ptr(), tau.data_ptr(), None, *a.stride(), *self._sizes)
        self.factor.launch(self._shape[0], queue, job)
        return h, tau

    def call(self) -> Call:
        (batch, _, n), job = self._shape, TinyJob(0, 0, 0, 0, 0, 0, 0, *self._sizes)
        return geqrf_call(self._device, [Launch(self.factor, batch, job, INPUT | OUTPUTS)], self._shape, n)

    def qr(self, a: torch.Tensor, queue: int, columns: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The first `columns` columns of Q, and H."""
        batch, m, _ = self._shape
        h, tau = self.geqrf(a, queue)
        q = a.new_empty(batch, m, columns)
        job = TinyJob(None, h.data_ptr(), tau.data_ptr(), q.data_ptr(), 0, 0, 0, *self._sizes, columns)
        self._form_q.launch(batch, queue, job)
        return q, h
