"""The general route, for any m × n: one launch of cuda/factor.cu, and one of cuda/form_q.cu for Q."""

from itertools import accumulate
from typing import NamedTuple

import torch

from batched_qr.driver import Device, Launch
from batched_qr.shapes import choose_shape, wave_size

_PANEL, _TILE_BYTES, _SQUARE_BYTES, _MAIL_BYTES = 32, 1024, 4096, 16384  # as in cuda/
_JOB = "10P3q10i3f"


class Limits(NamedTuple):
    """What a task may do at a given risk, which cuda/columns.cuh defines. Zeros give FP32 accuracy."""

    fp16: float = 0.0  # under this risk, round the operands to FP16
    drop: float = 0.0  # under this risk, take the columns for zero
    growth: float = 0.0  # over the risk: how far a Gram pass may magnify FP32 rounding


def contest_limits(n: int) -> Limits:
    """Shares of the tolerance 20·n·eps: about 0.6 for FP16, 0.05 for dropping and 0.1 for growth."""
    return Limits(fp16=n / 345, drop=n * 2.0**-23, growth=n / 2)


def _count(size: int, part: int) -> int:
    return -(-size // part)


def _padded(like: torch.Tensor, batch: int, m: int, n: int) -> torch.Tensor:
    """A new tensor whose rows start at multiples of 16 bytes, or of 128 if they need padding anyway."""
    return like.new_empty(batch, m, n) if n % 4 == 0 else like.new_empty(batch, m, n + -n % 32)[:, :, :n]


class BlockedRoute:
    def __init__(self, device: Device, batch: int, m: int, n: int, limits: Limits) -> None:
        shape = choose_shape(device, batch, m)
        members, resident = _count(m, shape.rows), shape.resident(device)
        if members > device.sm_count:  # a team must be on the chip all at once
            raise ValueError(
                f"This GPU factors matrices of up to {device.sm_count * shape.rows:,} rows, not {m:,}."
            )
        self._device, self._shape, self._members, self._limits = device, (batch, m, n), members, limits
        self._defines = {
            "WARPS": shape.warps,
            "TILES": shape.tiles,
            "RESIDENT": resident,
            "TEAMS": int(members > 1 or shape.rows >= 1024),  # the largest compile slowly, so only once
            "SHARED_BYTES": shape.shared_bytes,
        }
        tiles, blocks, panels = _count(m, 16), _count(n, _PANEL), _count(min(m, n), _PANEL)
        v_tiles = panels * (tiles - panels + 1)
        self._counts = (
            members,
            wave_size(batch, blocks, device.sm_count * resident // members),
            tiles,
            blocks,
            panels,
            v_tiles,
        )
        v, records = batch * v_tiles * _TILE_BYTES, batch * members * panels
        sizes = [v, v, records * _SQUARE_BYTES, 4 * records, 4 * batch * blocks, self._post_bytes(n)]
        # V's two halves, T, status, norms, the ticket with the mail, and the end
        self._offsets = list(accumulate((size + -size % 256 for size in sizes), initial=0))
        self._factor = self._kernel("factor")

    def geqrf(self, a: torch.Tensor, queue: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self._run(a, queue)[:2]

    def qr(self, a: torch.Tensor, queue: int, columns: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The first `columns` columns of Q, and H."""
        h, _, work = self._run(a, queue)
        q, post = _padded(a, *self._shape[:2], columns), a.new_empty(self._post_bytes(columns) // 4)
        self._device.zero(post.data_ptr(), post.numel(), queue)
        self._launch(self._kernel("form_q"), queue, a, q, 0, work.data_ptr(), post.data_ptr())
        return q, h

    def _run(self, a: torch.Tensor, queue: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        batch, m, n = self._shape
        *_, status, _, post, end = self._offsets
        h, tau, work = _padded(a, batch, m, n), a.new_empty(batch, min(m, n)), a.new_empty(end // 4)
        base = work.data_ptr()
        self._device.zero(base + status, (end - status) // 4, queue)
        self._launch(self._factor, queue, a, h, tau.data_ptr(), base, base + post)
        return h, tau, work

    def _launch(
        self, kernel: Launch, queue: int, a: torch.Tensor, out: torch.Tensor, tau: int, work: int, post: int
    ) -> None:
        columns = out.shape[2]
        pointers = (
            a.data_ptr(),
            out.data_ptr(),
            tau,
            *(work + at for at in self._offsets[:5]),
            post,
            post + 256,
        )
        sizes = *self._shape, columns, *self._counts
        kernel(self._tasks(columns), queue, *pointers, *a.stride(), *sizes, *self._limits)

    def _tasks(self, columns: int) -> int:
        return self._shape[0] * _count(columns, _PANEL) * self._members

    def _post_bytes(self, columns: int) -> int:
        return 256 + (self._tasks(columns) * _MAIL_BYTES if self._members > 1 else 0)

    def _kernel(self, name: str) -> Launch:
        return self._device.kernel(f"{name}.cu", name, self._defines, _JOB)
