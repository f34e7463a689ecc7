"""The general route, for any m × n: one launch of cuda/factor.cu, and one of cuda/form_q.cu for Q."""

import ctypes
import functools
from itertools import accumulate
from typing import NamedTuple

import torch

from batched_qr.call import INPUT, OUTPUTS, geqrf_call
from batched_qr.clear import clear_launch
from batched_qr.shapes import choose_shape, most_rows, quick_team, wave_sizes
from kernel_runtime.calls import Base, Call, Launch
from kernel_runtime.device import Defines, Device, Kernel, fields_of, row_major

# cuda/ asserts these
_PANEL, _TILE_BYTES, _SQUARE_BYTES, _MAIL_BYTES, _ANSWER_BYTES = 32, 1024, 4096, 16384, 24576
_LEAST_STEP = 4  # floats in one store
_SECTOR = 8  # floats; L2 is slow to write half of one
_BORDER, _THIN_CORNER = 16, 8  # a matrix whose last corner is no larger gets that border (cuda/task.cuh)
_IN_SCRATCH = "v_hi v_lo t answers status norms ticket mail"


class Job(ctypes.Structure):
    """See cuda/task.cuh."""

    _fields_ = (
        *fields_of(ctypes.c_void_p, f"a out tau {_IN_SCRATCH}"),
        *fields_of(ctypes.c_longlong, "a_matrix a_row a_column"),
        *fields_of(ctypes.c_int, "out_columns out_pitch batch m n members tickets lead head wave"),
        *fields_of(ctypes.c_int, "tiles blocks panels v_tiles vacant"),
        *fields_of(ctypes.c_float, "fp16_limit drop_limit growth_budget"),
        *fields_of(ctypes.c_int, "drafts first_short needs_v"),
        *fields_of(ctypes.c_float, "strain short_strain"),
        *fields_of(ctypes.c_int, "border"),
    )


def factor_kernel(device: Device, defines: Defines) -> Kernel:
    return device.kernel("factor.cu", "factor", defines, Job)


def form_q_kernel(device: Device, defines: Defines) -> Kernel:
    return device.kernel("form_q.cu", "form_q", defines, Job)


class Limits(NamedTuple):
    """What a task may do at a given risk, which cuda/columns.cuh defines. The defaults give FP32 accuracy."""

    fp16: float = 0.0  # under this risk, round the operands to FP16
    drop: float = 0.0  # under this risk, take the columns for zero
    growth: float = 0.0  # over the risk: how far a Gram pass may magnify FP32 rounding
    strain: float = 3.0  # a panel with no more is sound (cuda/basis.cuh)
    short_strain: float = 3.0  # the same for a short one


def contest_limits(n: int) -> Limits:
    """Shares of the tolerance 20·n·eps: about 0.6 for FP16, 0.05 for dropping and 0.1 for growth.

    Dropping may also have the share that FP16 leaves unused.
    Nearly orthogonal matrices round worst, and only small ones have a risk near the limit.
    If every panel meets a column in the same few rows, FP16's error grows with the square of the risk.
    """
    fp16 = min(n / (380 if n < 768 else 345), n**0.5 / 10.7)
    return Limits(fp16, n * 2.0**-23, growth=n / 2, strain=2.25, short_strain=min(max(2.25, n / 8), 24))


class _Offsets(NamedTuple):
    """Where the parts of the scratch memory begin, after V's upper half. `post` is ticket and mail."""

    v_lo: int
    t: int
    answers: int
    status: int
    norms: int
    post: int


def _count(size: int, part: int) -> int:
    return -(-size // part)


def _pitch(columns: int, row_step: int) -> int:
    """Rows that need padding anyway start at multiples of 128 bytes."""
    return columns + -columns % 32 if columns % row_step else columns


class BlockedRoute:
    """All that can be is worked out here, because the GPU idles until a call's launch.

    Few tasks may each `spread` over up to that many SMs. They then end sooner, but need further kernels.
    """

    def __init__(self, device: Device, batch: int, m: int, n: int, limits: Limits, spread: int = 0) -> None:
        if m > most_rows(device):
            raise ValueError(f"This GPU factors matrices of up to {most_rows(device):,} rows, not {m:,}.")
        shape = quick_team(device, batch, m, _count(n, _PANEL), spread) or choose_shape(device, batch, m)
        members, resident = _count(m, shape.rows), shape.resident(device)
        self._device, self._shape, self._members = device, (batch, m, n), members
        self._defines, self._limits = shape.defines(device, m), limits
        tiles, blocks, panels = _count(m, 16), _count(n, _PANEL), _count(min(m, n), _PANEL)
        needs_v = not limits.fp16
        drafts = shape.drafts(m, needs_v)
        v_tiles = panels * (tiles - panels + 1) + needs_v * drafts * tiles
        lead, head, wave = wave_sizes(batch, blocks, device.sm_count * resident // members)
        self._sizes = Job(batch=batch, m=m, n=n, members=members, lead=lead, head=head, wave=wave)
        self._sizes.tiles, self._sizes.blocks, self._sizes.panels = tiles, blocks, panels
        self._sizes.v_tiles, self._sizes.vacant = v_tiles, (members * shape.rows - m) // _PANEL * 2
        self._sizes.fp16_limit, self._sizes.drop_limit, self._sizes.growth_budget = limits[:3]
        self._sizes.strain, self._sizes.short_strain = limits[3:]
        self._sizes.needs_v, self._sizes.drafts = needs_v, drafts
        self._sizes.first_short = max(0, _count(m - shape.short_rows, _PANEL))
        v, records = batch * v_tiles * _TILE_BYTES, batch * members * panels
        answers = batch * members * drafts * _ANSWER_BYTES
        sizes = [
            v,
            v,
            2 * records * _SQUARE_BYTES,
            answers,
            4 * records,
            4 * batch * blocks,
            self._post_bytes(n),
        ]
        *offsets, end = accumulate(size + -size % 256 for size in sizes)
        self._offsets = _Offsets(*offsets)
        self._zeroed_words = (end - self._offsets.status) // 4
        self._tau, self._work = row_major(batch, min(m, n)), row_major(end // 4)
        self._sizes.tickets = self._thread_blocks = self._tasks(n)
        if self._defines["STAYS"]:
            self._thread_blocks = min(self._thread_blocks, device.sm_count * resident)
        self._factor = factor_kernel(device, self._defines)

    @functools.cached_property
    def _form_q(self) -> Kernel:
        return form_q_kernel(self._device, self._defines)

    def geqrf(self, a: torch.Tensor, queue: int) -> tuple[torch.Tensor, torch.Tensor]:
        """H's rows are padded unless their length is a multiple of 4."""
        h = self._new_matrices(self._shape[2])
        return h, self._factor_into(h, a, queue)[0]

    def qr(self, a: torch.Tensor, queue: int, columns: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The first `columns` columns of Q, and H."""
        h = self._new_matrices(self._shape[2])
        _, work = self._factor_into(h, a, queue)
        q, post = self._new_matrices(columns), a.new_empty(self._post_bytes(columns) // 4)
        self._device.zero(post.data_ptr(), post.numel(), queue)
        job = self._job(q.data_ptr(), columns, q.stride(1), work.data_ptr(), post.data_ptr())
        self._form_q.launch(self._tasks(columns), queue, job)
        return q, h

    def call(self) -> Call:
        batch, m, n = self._shape
        may_have_border = not (self._defines["STAYS"] or self._defines["TEAMS"])
        if may_have_border and m == n and 0 < n % _PANEL <= _THIN_CORNER:
            return BlockedRoute(self._device, batch, m + _BORDER, n + _BORDER, self._limits)._call(_BORDER)
        return self._call(0)

    def _call(self, border: int) -> Call:
        """Q is not wanted, so a square last panel is left to cuda/corner.cuh."""
        (batch, m, n), (*_, status, _, post) = self._shape, self._offsets
        pitch, end = _pitch(n - border, _SECTOR), status + 4 * self._zeroed_words
        job = self._job(0, n, pitch, 0, post)
        job.border = border
        if n <= m <= _PANEL * job.panels:
            job.panels -= 1
        bases = INPUT | OUTPUTS | dict.fromkeys(_IN_SCRATCH.split(), Base.SCRATCH)
        factor = Launch(self._factor, self._thread_blocks, job, bases)
        launches = [clear_launch(self._device, status, end), factor]
        return geqrf_call(self._device, launches, (batch, m - border, n - border), pitch, end)

    def _factor_into(self, h: torch.Tensor, a: torch.Tensor, queue: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns tau, and the scratch memory with V and T."""
        device, (*_, status, _, post) = self._device, self._offsets
        tau, work = device.empty(*self._tau), device.empty(*self._work)
        base = work.data_ptr()
        device.zero(base + status, self._zeroed_words, queue)
        job = self._job(h.data_ptr(), h.shape[2], h.stride(1), base, base + post)
        job.a, job.tau = a.data_ptr(), tau.data_ptr()
        job.a_matrix, job.a_row, job.a_column = a.stride()
        self._factor.launch(self._thread_blocks, queue, job)
        return tau, work

    def _new_matrices(self, columns: int) -> torch.Tensor:
        (batch, m, _), pitch = self._shape, _pitch(columns, _LEAST_STEP)
        padded = self._device.empty((batch, m, pitch), (m * pitch, pitch, 1), torch.float32)
        return padded if pitch == columns else padded[:, :, :columns]

    def _job(self, out: int, columns: int, pitch: int, work: int, post: int) -> Job:
        job, (v_lo, t, answers, status, norms, _) = Job.from_buffer_copy(self._sizes), self._offsets
        job.out, job.out_columns, job.out_pitch = out, columns, pitch
        job.v_hi, job.v_lo, job.t, job.answers = work, work + v_lo, work + t, work + answers
        job.status, job.norms, job.ticket, job.mail = work + status, work + norms, post, post + 256
        return job

    def _tasks(self, columns: int) -> int:
        return self._shape[0] * _count(columns, _PANEL) * self._members

    def _post_bytes(self, columns: int) -> int:
        return 256 + (self._tasks(columns) * _MAIL_BYTES if self._members > 1 else 0)
