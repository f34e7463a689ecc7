"""The route for matrices up to 32 × 32: one launch of cuda/tiny.cu."""

import torch

from batched_qr.driver import Device, Launch

TINY_SIDE = 32
TINY_WARPS = 2  # knob: group=tiny device=cuda values=1,2,4


class TinyRoute:
    def __init__(self, device: Device, batch: int, m: int, n: int) -> None:
        self._device = device
        self._shape, self._steps = (batch, m, n), min(m, n)
        self._blocks = -(-batch // TINY_WARPS)
        self._factor = self._kernel("tiny")

    def geqrf(self, a: torch.Tensor, queue: int) -> tuple[torch.Tensor, torch.Tensor]:
        batch, m, n = self._shape
        h, tau = a.new_empty(batch, m, n), a.new_empty(batch, self._steps)
        self._factor(
            self._blocks, queue, a.data_ptr(), h.data_ptr(), tau.data_ptr(), 0, *a.stride(), batch, m, n, 0
        )
        return h, tau

    def qr(self, a: torch.Tensor, queue: int, columns: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The first `columns` columns of Q, and H."""
        batch, m, n = self._shape
        h, tau = self.geqrf(a, queue)
        q = a.new_empty(batch, m, columns)
        pointers = h.data_ptr(), tau.data_ptr(), q.data_ptr()
        self._kernel("tiny_q")(self._blocks, queue, 0, *pointers, 0, 0, 0, batch, m, n, columns)
        return q, h

    def _kernel(self, name: str) -> Launch:
        return self._device.kernel("tiny.cu", name, {"WARPS": TINY_WARPS}, "4P4q3i")
