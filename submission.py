#!POPCORN leaderboard qr_v2
#!POPCORN gpu B200
# Packed from batched_qr/ by autoresearch. Edit the sources there, not this file.

import contextlib
import ctypes
import functools
import hashlib
import importlib.util
import itertools
import logging
import math
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import torch
from filelock import FileLock


# ====================================================================================================
# batched_qr/cpu.py
# Blocked Householder QR in PyTorch, for tensors on the CPU.
# ====================================================================================================

CPU_PANEL = 16  # knob: group=panel device=cpu values=8,16,32,64,128
CPU_LEAF = 16  # knob: group=recursion device=cpu values=4,8,16,32
CPU_T_METHOD = "recurrence"  # knob: group=triangle device=cpu values=recurrence,solve
CPU_COLUMN_MAJOR = False  # knob: group=layout device=cpu values=False,True

_NOTHING = 2.0**-400  # of a column whose largest entry is about 1; far smaller squares underflow in FP64


def cpu_geqrf(a: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """(H, tau) of a (batch, m, n) tensor."""
    batch, m, n = a.shape
    steps = min(m, n)
    tau = a.new_zeros(batch, steps)
    if a.numel() == 0:
        return a.clone(), tau
    # With each column scaled by a power of two, which is exact, no norm overflows.
    largest = a.abs().amax(1, keepdim=True)
    scale = torch.exp2(torch.frexp(largest).exponent.clamp(-126, 126).to(a.dtype))
    h = (a / scale).mT.contiguous().mT if CPU_COLUMN_MAJOR else (a / scale).contiguous()
    for first in range(0, steps, CPU_PANEL):
        last = min(first + CPU_PANEL, steps)
        _factor_panel(h[:, first:, first:last], tau[:, first:last])
        if last < n:
            reflect(h[:, first:, first:last], tau[:, first:last], h[:, first:, last:], transpose=True)
    finite = largest.amax(2).isfinite()
    return (h.tril(-1) + h.triu() * scale).where(finite[:, :, None], torch.nan), tau.where(finite, torch.nan)


def reflect(panel: torch.Tensor, tau: torch.Tensor, target: torch.Tensor, transpose: bool) -> None:
    """Multiply `target` in place by the panel's I − V·T·Vᵀ, or by its transpose."""
    v = panel.tril(-1)
    v.diagonal(dim1=1, dim2=2).fill_(1)
    t = _triangle(v.mT @ v, tau)
    target -= v @ ((t.mT if transpose else t) @ (v.mT @ target))


def _triangle(gram: torch.Tensor, tau: torch.Tensor) -> torch.Tensor:
    """The T of the compact WY form, from VᵀV."""
    t = torch.diag_embed(tau)
    if CPU_T_METHOD == "solve":
        return torch.linalg.solve_triangular(tau[:, :, None] * gram, t, upper=True, unitriangular=True)
    for j in range(1, tau.shape[1]):
        t[:, :j, j : j + 1] = -tau[:, j, None, None] * (t[:, :j, :j] @ gram[:, :j, j : j + 1])
    return t


def _factor_panel(panel: torch.Tensor, tau: torch.Tensor) -> None:
    width = panel.shape[2]
    if width > CPU_LEAF:
        half = width // 2
        _factor_panel(panel[:, :, :half], tau[:, :half])
        reflect(panel[:, :, :half], tau[:, :half], panel[:, :, half:], transpose=True)
        _factor_panel(panel[:, half:, half:], tau[:, half:])
        return
    for j in range(width):
        column, rest = panel[:, j:, j], panel[:, j:, j + 1 :]
        x = column.double()  # the square of a tiny remainder would underflow in FP32
        alpha, below = x[:, 0], torch.linalg.vector_norm(x[:, 1:], dim=1)
        idle = below < _NOTHING
        beta = torch.where(idle, alpha, -torch.copysign(torch.hypot(alpha, below), alpha))
        tau[:, j] = torch.where(idle, 0, (beta - alpha) / beta)
        v = (x / torch.where(idle, 1, alpha - beta)[:, None]).to(panel.dtype)
        v[:, 0] = 1
        rest -= (tau[:, j, None] * v)[:, :, None] * (v[:, None, :] @ rest)
        column.copy_(v)
        column[:, 0] = beta


# ====================================================================================================
# kernel_runtime/device.py
# What a launcher needs of a card. The driver, the warm-up and an emulator each provide it.
#
# `queue` is the driver's handle of the work queue to launch on; 0 is the device's default one.
# ====================================================================================================

Defines = Mapping[str, int]
Allocate = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]

RESERVED_SHARED = 1024  # bytes that the driver keeps for each thread block


class Kernel(NamedTuple):
    launch: Callable[..., None]  # (thread blocks, queue, the kernel's one argument)
    addresses: tuple[int, int]  # of cuLaunchKernelEx and of the function, for a caller in C++
    shared_bytes: int
    starts_early: bool = False  # whether the card can start it while the kernel ahead still runs
    threads: int = 0  # in a thread block


class Device(Protocol):
    sm_count: int
    shared_per_block: int
    shared_per_sm: int
    is_only_gpu: bool
    empty: Allocate  # (shape, strides, dtype)

    def kernel(self, file: str, name: str, defines: Defines, fields: type[ctypes.Structure]) -> Kernel:
        """`defines` holds WARPS and any SHARED_BYTES. `fields` mirrors the C struct of the same name."""

    def zero(self, address: int, words: int, queue: int) -> None: ...


def fields_of(kind: Any, names: str) -> list[tuple[str, Any]]:
    """For a Structure's `_fields_`: several of one type."""
    return [(name, kind) for name in names.split()]


def row_major(*shape: int) -> tuple[tuple[int, ...], tuple[int, ...], torch.dtype]:
    """The arguments of `Device.empty` for a contiguous tensor."""
    return shape, tuple(math.prod(shape[i + 1 :]) for i in range(len(shape))), torch.float32


# ====================================================================================================
# kernel_runtime/calls.py
# Describes a whole call to the C++ caller: one FP32 tensor in, some launches, and one or two tensors out.
# ====================================================================================================

class Base(IntEnum):
    """What only the call knows: four addresses, and the input's strides. cpp/shortcut.cpp has this order."""

    INPUT = 1
    FIRST_OUTPUT = 2
    SECOND_OUTPUT = 3
    SCRATCH = 4
    STRIDE_0 = 5
    STRIDE_1 = 6
    STRIDE_2 = 7


class Launch(NamedTuple):
    """The kernel may be started early, so it must begin with `await_kernel_ahead()`."""

    kernel: Kernel
    blocks: int
    job: ctypes.Structure
    bases: Mapping[str, Base]  # what the caller adds to each of these 64-bit fields of the job


class Output(NamedTuple):
    """Up to three axes, the first with the largest stride. A second output lies just behind the first."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Call(NamedTuple):
    """It follows from the input's shape alone, which has three axes."""

    device: Device
    launches: Sequence[Launch]
    shape: tuple[int, int, int]
    outputs: Sequence[Output]
    scratch_bytes: int = 0
    takes_views: bool = True  # or else only a contiguous input that is aligned to 16 bytes


# ====================================================================================================
# batched_qr/call.py
# How a route describes the contest's call to the C++ caller.
# ====================================================================================================

OUTPUTS = {"out": Base.FIRST_OUTPUT, "tau": Base.SECOND_OUTPUT}
INPUT = {"a": Base.INPUT, "a_matrix": Base.STRIDE_0, "a_row": Base.STRIDE_1, "a_column": Base.STRIDE_2}


def geqrf_call(
    device: Device, launches: list[Launch], shape: tuple[int, int, int], pitch: int, scratch_bytes: int = 0
) -> Call:
    """H's rows lie `pitch` apart."""
    batch, m, n = shape
    h, tau = Output(shape, (m * pitch, pitch, 1)), Output((batch, min(m, n)), (min(m, n), 1))
    return Call(device, launches, shape, [h, tau], scratch_bytes)


# ====================================================================================================
# batched_qr/clear.py
# The launch of cuda/clear.cu, which zeroes part of a call's scratch memory.
# ====================================================================================================

_CLEAR_WARPS = 16


class ClearJob(ctypes.Structure):
    _fields_ = ("begin", ctypes.c_void_p), ("count", ctypes.c_longlong)


def clear_kernel(device: Device) -> Kernel:
    return device.kernel("clear.cu", "clear", {"WARPS": _CLEAR_WARPS}, ClearJob)


def clear_launch(device: Device, begin: int, end: int) -> Launch:
    """Both offsets are multiples of 16 bytes."""
    job = ClearJob(begin, (end - begin) // 16)
    blocks = min(-(-job.count // (32 * _CLEAR_WARPS)), device.sm_count)
    return Launch(clear_kernel(device), blocks, job, {"begin": Base.SCRATCH})


# ====================================================================================================
# batched_qr/shapes.py
# How many rows a thread block holds, and how many matrices advance together.
# ====================================================================================================

WARPS_192 = 12  # knob: group=small device=cuda values=4,8,12
WARPS_384 = 12  # knob: group=small device=cuda values=8,12
WARPS_512 = 8  # knob: group=batch device=cuda values=4,8
WARPS_1024 = 12  # knob: group=batch device=cuda values=8,12,16
WAVE_PANELS = 10  # knob: group=wave device=cuda values=6,8,10,16
WAVE_SHARE = 0.42  # knob: group=wave device=cuda values=0.33,0.42,0.5
SMALL_WAVE = 0.73  # knob: group=wave device=cuda values=0.6,0.73,1


class Shape(NamedTuple):
    """A thread block of `warps` warps, each with `tiles` tiles of 16 rows."""

    warps: int
    tiles: int

    @property
    def rows(self) -> int:
        return 16 * self.warps * self.tiles

    @property
    def shared_bytes(self) -> int:
        """sizeof(Shared) in cuda/task.cuh, which asserts it."""
        return 2048 * self.warps * self.tiles + 4096 * self.warps + 17360

    @property
    def short_rows(self) -> int:
        """The most rows of a short panel: see cuda/basis.cuh."""
        return 80 if self in QUICK_SHAPES else 112

    def resident(self, device: Device) -> int:
        """Thread blocks per SM, at no fewer than 128 registers a thread."""
        by_registers = 65536 // (32 * self.warps * max(128, 16 * self.tiles + 64))
        return min(by_registers, device.shared_per_sm // (self.shared_bytes + RESERVED_SHARED))

    def drafts(self, m: int, needs_v: bool = True) -> int:
        """How many panels before its own a task takes as drafts. That needs eight warps beside the crew."""
        if self.warps != 12:
            return 0
        if m > self.rows:
            return 1 + needs_v
        return 2 if self == QUICK_SHAPES[0] else int(self in QUICK_SHAPES)

    def defines(self, device: Device, m: int) -> Defines:
        return {
            "WARPS": self.warps,
            "TILES": self.tiles,
            "RESIDENT": self.resident(device),
            "TEAMS": int(m > self.rows),
            "STAYS": int(m <= self.rows and self not in QUICK_SHAPES),  # the others wait for panels anyway
            "DRAFTS": int(self.drafts(m) > 0),
            "SHARED_BYTES": self.shared_bytes,
        }


def _holding(rows: int, warps: int) -> Shape:
    return Shape(warps, -(-rows // (16 * warps)))


QUICK_SHAPES = [_holding(192, WARPS_192), _holding(384, WARPS_384)]  # a whole SM hurries one task along
SOLO_SHAPES = [Shape(4, 2), Shape(4, 4), _holding(512, WARPS_512), Shape(6, 6)]
TEAM_SHAPES = [_holding(1024, WARPS_1024), Shape(8, 4), Shape(4, 4)]
QUICK_TEAM_SHAPES = [Shape(12, 2), Shape(12, 4)]
QUICK_TURNS = 4  # with more thread blocks than this for each SM, the late tasks cannot catch up


def choose_shape(device: Device, batch: int, m: int) -> Shape:
    """Of the shapes that the card has room for: the first that holds m rows, or else the smallest team."""
    hurries = 2 * batch <= device.sm_count and m > SOLO_SHAPES[0].rows
    whole = [shape for shape in QUICK_SHAPES * hurries + SOLO_SHAPES if shape.rows >= m]
    fitting = (shape for shape in whole + TEAM_SHAPES if shape.shared_bytes <= device.shared_per_block)
    return min(fitting, key=lambda shape: -(-m // shape.rows))


def quick_team(device: Device, batch: int, m: int, blocks: int, spread: int) -> Shape | None:
    """Few tasks leave SMs idle. Smaller members use them, and get through the chain of panels sooner."""
    sms = device.sm_count // batch
    most_members = min(spread, sms // 2, QUICK_TURNS * sms // blocks)
    for shape in QUICK_TEAM_SHAPES:
        if shape.rows < m <= most_members * shape.rows and shape.shared_bytes <= device.shared_per_block:
            return shape
    return None


def most_rows(device: Device) -> int:
    """A team must be on the chip all at once, which bounds the height of a matrix."""
    return device.sm_count * max(s.rows for s in TEAM_SHAPES if s.shared_bytes <= device.shared_per_block)


def usual_defines(device: Device) -> Iterator[Defines]:
    """Each way of compiling that `choose_shape` leads to on this card, once."""
    heights = sorted(shape.rows for shape in SOLO_SHAPES + QUICK_SHAPES + TEAM_SHAPES)
    calls = itertools.product([*heights, heights[-1] + 1], (device.sm_count, 1))
    shapes = [(choose_shape(device, batch, m), m) for m, batch in calls]
    shapes += [(s, s.rows + 1) for s in QUICK_TEAM_SHAPES if s.shared_bytes <= device.shared_per_block]
    seen = []
    for shape, m in shapes:
        if (defines := shape.defines(device, m)) not in seen:
            seen.append(defines)
            yield defines


def wave_sizes(batch: int, blocks: int, teams_at_once: int) -> tuple[int, int, int]:
    """Few enough matrices that their V stays in L2, and enough that tasks seldom wait for a panel.

    A small batch starts as a whole. Then the first wave is alone, and the later ones go in pairs: see
    Task::of in cuda/task.cuh.
    """
    is_small = 2 * batch <= teams_at_once
    panels = WAVE_PANELS * (SMALL_WAVE if is_small else 1)
    head = min(batch, max(1, round(teams_at_once / max(1, blocks / panels))))
    pairs = max(1, round((batch - head) / (WAVE_SHARE * head)))
    lead = blocks // 3 if is_small else 0
    return lead, head, min(head, max(1, -(-(batch - head) // pairs)))


# ====================================================================================================
# batched_qr/blocked.py
# The general route, for any m × n: one launch of cuda/factor.cu, and one of cuda/form_q.cu for Q.
# ====================================================================================================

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


# ====================================================================================================
# kernel_runtime/headers.py
# The general CUDA headers, and which files a source includes.
# ====================================================================================================

Sources = Mapping[str, str]  # texts by bare file name, as `#include "NAME"` asks for them


def read_folder(folder: Path) -> dict[str, str]:
    return {path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.c*")}


HEADERS = {
    'fragments.cuh': r"""// How matrices lie in registers, and their products on the tensor cores.
//
// Lane 4g + t holds columns 4g .. 4g + 3 of a 32-column block, so that global accesses are 16 bytes wide.
// The tensor cores see the block transposed, with column 4g + q as row g of group q. Every 32 x 32 matrix
// is permuted in that way along both axes, and so the permutation cancels in each product.
//
// SPLIT selects the precision: false rounds the operands to FP16; true writes each as the sum of two FP16
// numbers and takes three products, which is as good as FP32.
#pragma once
#include "numbers.cuh"

constexpr int PANEL = 32;

// 16 rows by 32 columns: x[q][r] is at column tile_column(q), row tile_row(r).
struct Tile { float x[4][4]; };
DEVICE int tile_column(int q) { return (lane_id() & 28) + q; }
DEVICE int tile_row(int r) { return 8 * (r >> 1) + 2 * (lane_id() & 3) + (r & 1); }

// The same in FP16, as 8 x 8 blocks: [column group][upper or lower 8 rows]. `lo` is the rounding error of `hi`.
struct TileHalves { u32 hi[4][2], lo[4][2]; };

// In memory a block is 32 words, one from each lane. The order of the blocks is that in which `mma` wants them.
struct alignas(16) StoredTile { u32 block[2][2][2][32]; };  // [q / 2][s][q % 2]
struct alignas(16) StoredSquare {
  u32 hi[512], lo[512];
  DEVICE static int block(int down, int across) {
    return 256 * (down >> 1) + 128 * (across >> 1) + 64 * (down & 1) + 32 * (across & 1);
  }
};

// Groups 2p and 2p + 1 of a square's rows, as an A operand: [group][column group].
struct SquareRows { u32 hi[2][4], lo[2][4]; };

template <bool SPLIT> DEVICE void to_halves(float a, float b, u32& hi, u32& lo) {
  hi = pack_halves(a, b);
  float2 back = unpack_halves(hi);
  lo = SPLIT ? pack_halves(a - back.x, b - back.y) : 0;
}

template <bool SPLIT> DEVICE TileHalves to_halves(const Tile& tile) {
  TileHalves out;
  UNROLL for (int q = 0; q < 4; ++q)
    UNROLL for (int s = 0; s < 2; ++s)
      to_halves<SPLIT>(tile.x[q][2 * s], tile.x[q][2 * s + 1], out.hi[q][s], out.lo[q][s]);
  return out;
}

// What the tensor cores see of a tile, times `scale`.
template <bool SPLIT> DEVICE Tile rounded(const Tile& tile, float scale = 1.f) {
  const TileHalves halves = to_halves<SPLIT>(tile);
  Tile out;
  UNROLL for (int q = 0; q < 4; ++q)
    UNROLL for (int s = 0; s < 2; ++s) {
      float2 hi = unpack_halves(halves.hi[q][s]), lo = unpack_halves(halves.lo[q][s]);
      out.x[q][2 * s] = scale * (SPLIT ? hi.x + lo.x : hi.x);
      out.x[q][2 * s + 1] = scale * (SPLIT ? hi.y + lo.y : hi.y);
    }
  return out;
}

DEVICE float4 row_of(const Tile& tile, int r) {
  return make_float4(tile.x[0][r], tile.x[1][r], tile.x[2][r], tile.x[3][r]);
}

// `rows` is this lane's 16 bytes in the first half of a StoredTile.
template <bool TRANSPOSE> DEVICE void load_tile(u32 (&x)[4][2], const uint4* rows) {
  UNROLL for (int q = 0; q < 4; q += 2) load_blocks<TRANSPOSE>(x[q][0], x[q + 1][0], x[q][1], x[q + 1][1], rows + 16 * q);
}

DEVICE void store_tile(StoredTile& to, const u32 (&x)[4][2]) {
  const int lane = lane_id();
  UNROLL for (int k = 0; k < 8; ++k) to.block[k / 4][k / 2 % 2][k % 2][lane] = x[k / 4 * 2 + k % 2][k / 2 % 2];
}

// Of a stored square, or of its transpose.
template <bool SPLIT, bool TRANSPOSE> DEVICE SquareRows load_rows(const StoredSquare& from, int p) {
  const int lane = lane_id(), row = TRANSPOSE ? lane : (lane & 7) + (lane >> 1 & 8) + (lane << 1 & 16);
  auto load = [&](u32 (&x)[2][4], const u32* words) {
    UNROLL for (int k = 0; k < 4; k += 2) {
      const u32* corner = words + (TRANSPOSE ? StoredSquare::block(k, 2 * p) : StoredSquare::block(2 * p, k));
      load_blocks<TRANSPOSE>(x[0][k], x[1][k], x[0][k + 1], x[1][k + 1], corner + 4 * row);
    }
  };
  SquareRows rows = {};
  load(rows.hi, from.hi);
  if (SPLIT) load(rows.lo, from.lo);
  return rows;
}

// A thread's sixteen bytes of each half of a square that four warps hold.
struct Piece { u32 hi[4], lo[4]; };

// Columns q, q + 4, ... of one row of a square.
struct RowQuarter : Piece {
  DEVICE explicit RowQuarter(const float (&x)[8]) {
    UNROLL for (int t = 0; t < 4; ++t) to_halves<true>(x[2 * t], x[2 * t + 1], hi[t], lo[t]);
  }
  DEVICE void store(StoredSquare& to, int row, int q) const {
    const int at = StoredSquare::block(row & 3, q) + (row & 28);
    *reinterpret_cast<uint4*>(to.hi + at) = make_uint4(hi[0], hi[1], hi[2], hi[3]);
    *reinterpret_cast<uint4*>(to.lo + at) = make_uint4(lo[0], lo[1], lo[2], lo[3]);
  }
};

// The loops below take independent products in turn, because each must wait for the last one into the same sum.

// sum[p][q] += (column groups 2p and 2p + 1 of a)^T * (column group first + q of b).
template <bool SPLIT, int Q>
DEVICE void add_inner(float4 (&sum)[2][Q], const TileHalves& a, const TileHalves& b, int first) {
  UNROLL for (int q = 0; q < Q; ++q) {
    float4 d[2] = {};
    auto product = [&](const u32 (&x)[4][2], const u32 (&y)[4][2]) {
      UNROLL for (int p = 0; p < 2; ++p) {
        float4& to = SPLIT ? d[p] : sum[p][q];
        mma(to.x, to.y, to.z, to.w, x[2 * p][0], x[2 * p + 1][0], x[2 * p][1], x[2 * p + 1][1],
            y[first + q][0], y[first + q][1]);
      }
    };
    // Truncation would bias a long sum, so split products go into short ones, small terms first.
    if (SPLIT) product(a.lo, b.hi), product(a.hi, b.lo);
    product(a.hi, b.hi);
    UNROLL for (int p = 0; p < 2 && SPLIT; ++p)
      sum[p][q].x += d[p].x, sum[p][q].y += d[p].y, sum[p][q].z += d[p].z, sum[p][q].w += d[p].w;
  }
}

// d[p][s] += y[p] * b[s], where b[k][s] is the block that meets column group k of y[p].
template <bool LOW, int P, int S>
DEVICE void add_products(float4 (&d)[P][S], const SquareRows (&y)[P], const u32 (&b)[4][S]) {
  UNROLL for (int k = 0; k < 4; k += 2)
    UNROLL for (int i = 0; i < P * S; ++i) {
      const auto& a = LOW ? y[i / S].lo : y[i / S].hi;
      float4& to = d[i / S][i % S];
      mma(to.x, to.y, to.z, to.w, a[0][k], a[1][k], a[0][k + 1], a[1][k + 1], b[k][i % S], b[k + 1][i % S]);
    }
}
constexpr bool HI = false, LO = true;

// The part of a tile that d[p][s] covers, when b is a tile whose blocks are transposed.
DEVICE float4 quarter(const Tile& tile, int p, int s) {
  return make_float4(tile.x[2 * p][2 * s], tile.x[2 * p][2 * s + 1],
                     tile.x[2 * p + 1][2 * s], tile.x[2 * p + 1][2 * s + 1]);
}

DEVICE void set_quarter(Tile& tile, int p, int s, float4 d) {
  tile.x[2 * p][2 * s] = d.x, tile.x[2 * p][2 * s + 1] = d.y;
  tile.x[2 * p + 1][2 * s] = d.z, tile.x[2 * p + 1][2 * s + 1] = d.w;
}
""",
    'numbers.cuh': r"""// Scalar helpers.
#pragma once
#include "ptx.cuh"

constexpr u32 ALL_LANES = 0xffffffffu;

template <class T> DEVICE T from_lane(T x, int lane) { return __shfl_sync(ALL_LANES, x, lane); }

DEVICE float not_a_number() { return __int_as_float(0x7fc00000); }

// 2^e, for e from -126 to 127.
DEVICE float power_of_two(int e) { return __int_as_float((e + 127) << 23); }

// floor(log2 |x|), held to where both 2^e and 2^-e are normal numbers.
DEVICE int exponent_of(float x) { return min(max((__float_as_int(x) >> 23 & 255) - 127, -126), 126); }

// 1 / sqrt(x), with one Newton step.
DEVICE float refined_reciprocal_root(float x) {
  float y = reciprocal_root(x);
  return fmaf(0.5f * y, fmaf(-x * y, y, 1.f), y);
}

DEVICE float refined_reciprocal(float x) {
  float y = reciprocal(x);
  return fmaf(y, fmaf(-x, y, 1.f), y);
}

// Both move 16 aligned bytes at a time.
template <int N> DEVICE void load_floats(float (&x)[N], const float* from) {
  UNROLL for (int i = 0; i < N; i += 4) {
    const float4 four = *reinterpret_cast<const float4*>(from + i);
    x[i] = four.x, x[i + 1] = four.y, x[i + 2] = four.z, x[i + 3] = four.w;
  }
}

template <int N> DEVICE void store_floats(float* to, const float (&x)[N]) {
  UNROLL for (int i = 0; i < N; i += 4)
    *reinterpret_cast<float4*>(to + i) = make_float4(x[i], x[i + 1], x[i + 2], x[i + 3]);
}

template <int N> DEVICE void shift_in(float (&x)[N], float last) {
  UNROLL for (int i = 1; i < N; ++i) x[i - 1] = x[i];
  x[N - 1] = last;
}

// A power of two that may lie outside the range of a float, as two factors.
struct Scale {
  float first, second;
  DEVICE static Scale of(int e) {
    const int most = min(max(e, -126), 126);
    return {power_of_two(most), power_of_two(e - most)};
  }
  DEVICE float operator()(float x) const { return x * first * second; }
};
""",
    'ptx.cuh': r"""// The instructions that CUDA C++ has no header-free name for. All compile from sm_80 on.
#pragma once

using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#define DEVICE __device__ __forceinline__
#define OUT_OF_LINE __device__ __noinline__  // both precisions share one copy, which spares the instruction cache
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

template <class T> DEVICE T& shared_memory() {
  extern __shared__ __align__(128) unsigned char bytes[];
  return *reinterpret_cast<T*>(bytes);
}

DEVICE int thread_id() {
  int id;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(id));
  return id;
}

// The lane's and the warp's numbers stay in registers that the optimiser cannot see into. Given threadIdx.x, it
// would read that anew, slowly, for each address, and it would not know that a branch on the warp's number keeps
// the warp together. A kernel, or a function that is OUT_OF_LINE, must begin with this.
DEVICE void hold_ids() {
  asm volatile(".reg .u32 held_lane, held_warp; mov.u32 held_lane, %laneid; mov.u32 held_warp, %tid.x;"
               "shr.u32 held_warp, held_warp, 5; shfl.sync.idx.b32 held_warp, held_warp, 0, 31, -1;"
               "shfl.sync.bfly.b32 held_lane, held_lane, 0, 31, -1;");
}

// Multiplies both by one. Addresses are then worked out anew, and not kept in scarce registers.
DEVICE void forget_addresses() {
  asm volatile("{.reg .u32 one; mov.u32 one, %nctaid.y;"
               "mul.lo.u32 held_lane, held_lane, one; mul.lo.u32 held_warp, held_warp, one;}");
}

// The same for any number. What follows from it is then not worked out ahead of a loop.
DEVICE void forget(int& x) { asm volatile("{.reg .u32 one; mov.u32 one, %nctaid.y; mul.lo.u32 %0, %0, one;}" : "+r"(x)); }

DEVICE int lane_id() {
  int id;
  asm volatile("mov.u32 %0, held_lane;" : "=r"(id));
  return id;
}

DEVICE int warp_id() {
  int id;
  asm volatile("mov.u32 %0, held_warp;" : "=r"(id));
  return id;
}

// Keeps the optimiser from taking the sum apart that gave this pointer.
template <class T> DEVICE T* settled(T* p) {
  asm("" : "+l"(p));
  return p;
}

DEVICE u32 shared_address(const void* p) { return u32(__cvta_generic_to_shared(p)); }

// Keeps an address in shared memory in a register. The assembler would work it out again for each use.
template <class T> DEVICE T* pinned(T* p) {
  u32 address = shared_address(p);
  asm volatile("shfl.sync.bfly.b32 %0, %0, 0, 31, -1;" : "+r"(address));
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

// Two floats, rounded to FP16, in one word: `a` is the low half.
DEVICE u32 pack_halves(float a, float b) {
  u32 word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(b), "f"(a));
  return word;
}

DEVICE float2 unpack_halves(u32 word) {
  float2 x;
  asm("{.reg .b16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
      : "=f"(x.x), "=f"(x.y) : "r"(word));
  return x;
}

// Both are good to about one unit in the last place, for normal numbers.
DEVICE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float reciprocal_root(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// C (16 x 8, FP32) += A (16 x 16, FP16) * B (16 x 8, FP16). The sum is truncated, not rounded.
DEVICE void mma(float& c0, float& c1, float& c2, float& c3, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// Four 8 x 8 blocks of halves. Lane l names row l % 8 of block l / 8.
template <bool TRANSPOSE> DEVICE void load_blocks(u32& a, u32& b, u32& c, u32& d, const void* row) {
  if (TRANSPOSE)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(shared_address(row)) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(shared_address(row)) : "memory");
}

DEVICE u32 transpose_block(u32 word) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
  return word;
}

// x -= a b, with no branch around it.
DEVICE void subtract_if(bool wanted, float& x, float a, float b) {
  asm("{.reg .pred p; setp.ne.u32 p, %3, 0; @p fma.rn.f32 %0, %1, %2, %0;}"
      : "+f"(x) : "f"(-a), "f"(b), "r"(u32(wanted)));
}

// so_far | (a ^ b), in one step that the optimiser cannot take apart.
DEVICE u32 add_difference(u32 so_far, u32 a, u32 b) {
  asm("lop3.b32 %0, %0, %1, %2, 0xf6;" : "+r"(so_far) : "r"(a), "r"(b));
  return so_far;
}

// A store with no branch around it, of data that will not be read again soon.
DEVICE void store_if(bool wanted, float4* p, float4 x) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %5, 0; @p st.global.cs.v4.f32 [%0], {%1, %2, %3, %4};}"
               ::"l"(p), "f"(x.x), "f"(x.y), "f"(x.z), "f"(x.w), "r"(u32(wanted)));
}

// The same for four floats that go to shared memory.
DEVICE void store_shared_if(bool wanted, float* p, const float* x) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %5, 0; @p st.shared.v4.f32 [%0], {%1, %2, %3, %4};}"
               ::"r"(shared_address(p)), "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]), "r"(u32(wanted)) : "memory");
}

// a or b, in one step that the optimiser cannot turn into a branch or an indexed load.
DEVICE float either(bool first, float a, float b) {
  asm("{.reg .pred p; setp.ne.u32 p, %2, 0; selp.f32 %0, %0, %1, p;}" : "+f"(a) : "f"(b), "r"(u32(first)));
  return a;
}

// 16 bytes from L2 to shared memory, in the background.
DEVICE void copy_async(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
}

// The same for a float, or for four that will not be read again. Unless they are `wanted`, zeros arrive.
DEVICE void copy_async_or_zero(float* to, const float* from, bool wanted) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
               ::"r"(shared_address(to)), "l"(from), "r"(wanted ? 4 : 0) : "memory");
}

// The `max` changes nothing. Without it ptxas 13.0 may fold a sum into the address, and then encodes the policy wrongly.
DEVICE void copy_async_or_zero(float4* to, const float* from, bool wanted) {
  asm volatile("{.reg .b64 policy; .reg .pred skip; .reg .u32 to; createpolicy.fractional.L2::evict_first.b64 policy;"
               "setp.eq.u32 skip, %2, 0; max.u32 to, %0, 16;"
               "cp.async.cg.shared.global.L2::cache_hint [to], [%1], 16, skip, policy;}"
               ::"r"(shared_address(to)), "l"(from), "r"(u32(wanted)) : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING> DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// A barrier for any four or eight warps.
template <int COUNT> DEVICE void sync_warps() {
  asm volatile("bar.sync %0, %1;" ::"n"(COUNT / 4), "n"(32 * COUNT) : "memory");
}

// Lets the next kernel start, and waits until the one ahead has ended and its writes show. A kernel that was
// launched to start early must neither load nor store before this.
DEVICE void await_kernel_ahead() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE void prefetch(const void* p) { asm volatile("prefetch.global.L2 [%0];" ::"l"(p)); }

// Lane 0 adds one and gets what was there. Nothing waits for that until it is used.
DEVICE u32 count_once(u32* p) {
  u32 word = 0;
  asm volatile("{.reg .pred p; setp.eq.u32 p, %2, 0; @p atom.relaxed.gpu.global.add.u32 %0, [%1], 1;}"
               : "+r"(word) : "l"(p + lane_id()), "r"(lane_id()) : "memory");
  return word;
}

DEVICE u32 load_acquire(const u32* p) {
  u32 word;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(p) : "memory");
  return word;
}

DEVICE void set_bits_release(u32* p, u32 word) {
  asm volatile("red.release.gpu.global.or.b32 [%0], %1;" ::"l"(p), "r"(word) : "memory");
}

DEVICE u32 load_relaxed(const u32* p) {
  u32 word;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(p) : "memory");
  return word;
}

DEVICE void store_relaxed(u32* p, u32 word) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(p), "r"(word) : "memory");
}

// All 16 bytes move as a whole.
DEVICE uint4 load_relaxed(const uint4* p) {
  uint4 x;
  asm volatile("{.reg .b128 x; .reg .b64 a, b; ld.relaxed.gpu.global.b128 x, [%4];"
               "mov.b128 {a, b}, x; mov.b64 {%0, %1}, a; mov.b64 {%2, %3}, b;}"
               : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w) : "l"(p) : "memory");
  return x;
}

DEVICE void store_relaxed(uint4* p, uint4 x) {
  asm volatile("{.reg .b128 x; .reg .b64 a, b; mov.b64 a, {%1, %2}; mov.b64 b, {%3, %4}; mov.b128 x, {a, b};"
               "st.relaxed.gpu.global.b128 [%0], x;}" ::"l"(p), "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w) : "memory");
}
""",
    'signals.cuh': r"""// Barriers, bulk copies to shared memory that report to them, and where that memory begins.
#pragma once
#include "ptx.cuh"

#ifndef BULK
#define BULK (__CUDA_ARCH__ >= 900)  // whether there is a copy engine; without one, a warp makes the copies
#endif

// From sm_90 on, the address of shared memory holds the thread block's rank in its cluster. Reading that is slow, and
// keeping it takes a register. With no cluster the address is a constant, which a kernel must check as it begins.
constexpr u32 SHARED_START = __CUDA_ARCH__ >= 900 ? 1024 : 0;
template <class T> DEVICE T& fixed_shared_memory() {
  return SHARED_START ? *static_cast<T*>(__cvta_shared_to_generic(SHARED_START)) : shared_memory<T>();
}

DEVICE void check_shared_start() {
  if (SHARED_START && shared_address(&shared_memory<char>()) != SHARED_START) __trap();
}

// A named barrier, from 1 to 15, for a number of warps. Those that only `pass` it do not wait.
DEVICE void meet_at(int barrier, int warps) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(32 * warps) : "memory");
}

DEVICE void pass_at(int barrier, int warps) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(32 * warps) : "memory");
}

// An mbarrier. A round ends when all its warps have arrived, and their copies have landed.
// Nobody may fall two rounds behind.
struct Signal {
  u64 state;

  DEVICE void expect(int warps) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(warps) : "memory");
  }

  DEVICE void arrive() {
    __syncwarp();
    asm volatile("{.reg .pred p; .reg .b64 state; setp.eq.u32 p, %1, 0; @p mbarrier.arrive.shared.b64 state, [%0];}"
                 ::"r"(shared_address(this)), "r"(lane_id()) : "memory");
  }

  // Only the lowest bit of `round` counts. The round before the first has always ended.
  DEVICE bool has_ended(u32 round) {
    u32 ended;
    asm volatile("{.reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                 : "=r"(ended) : "r"(shared_address(this)), "r"(round & 1) : "memory");
    return ended;
  }

  DEVICE void await(u32 round) {
#if BULK
    asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra.uni again;}"
                 ::"r"(shared_address(this)), "r"(round & 1) : "memory");
#else
    while (!has_ended(round)) {}
#endif
  }

  // A warp starts a copy to shared memory. It then calls `arrive_after` with the bytes of all its copies.
  DEVICE void fetch(void* to, const void* from, int bytes) {
#if BULK
    asm volatile("{.reg .pred p; elect.sync _|p, -1;"
                 "@p cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];}"
                 ::"r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(this)) : "memory");
#else
    for (int at = 16 * lane_id(); at < bytes; at += 512) copy_async((char*)to + at, (const char*)from + at);
#endif
  }

  DEVICE void arrive_after(int bytes) {
#if BULK
    asm volatile("{.reg .pred p; elect.sync _|p, -1; @p mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;}"
                 ::"r"(shared_address(this)), "r"(bytes) : "memory");
#else
    asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(shared_address(this)) : "memory");
    arrive();
#endif
  }
};

// Between an acquiring load and a `fetch` of what it announced.
DEVICE void order_fetches() {
#if BULK
  asm volatile("fence.proxy.async.global;" ::: "memory");
#endif
}

// Between a thread's loads from shared memory and the signal that lets a `fetch` overwrite it. The signal alone does
// not order them: on an H100 the copy can overtake a load that waits behind stores.
DEVICE void order_loads() {
#if BULK
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// Lane 0 raises a counter, once all that the warp has written or waited for can be seen.
DEVICE void raise_counter(u32* p, u32 count) {
  __syncwarp();
  if (lane_id() == 0) asm volatile("red.release.gpu.global.max.u32 [%0], %1;" ::"l"(p), "r"(count) : "memory");
}

// Has `x` worked out by here. The optimiser would put a sum off until it is used, and keep all its terms.
DEVICE void settle(float& x) { asm volatile("" : "+f"(x)); }
""",
}


def reached(file: str, sources: Sources) -> dict[str, str]:
    """The file and all that it includes, directly or not."""
    names = [file]
    for name in names:
        included = re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', sources[name], re.MULTILINE)
        names += sorted(sources.keys() & set(included) - set(names))
    return {name: sources[name] for name in names}


# ====================================================================================================
# batched_qr/sources.py
# The CUDA and C++ sources, by file name.
# ====================================================================================================

_OWN = {
    'basis.cuh': r"""// A sound panel needs neither V nor T. It publishes Y in V's place, and -M^T in T's (see gram.cuh).
//
// Below its top, Y is the panel itself, which is stored before it is factored. The top is always stored in two halves.
// A task that rounds to FP16 reads only one, so it gets an M of its own that makes up for the rounded diagonal.
//
// This way has twice the rounding errors. So a job at full accuracy `needs_v`, and uses Y only as a draft.
#pragma once
#include "gram.cuh"

// Where a matrix has few panels, every task applies the short ones with split operands, and can then bear more strain.
constexpr bool ALL_SPLIT_SHORT = !STAYS && !TEAMS;
DEVICE float allowed_strain(const Job& job, const Task& task) {
  return ALL_SPLIT_SHORT && task.block >= job.first_short ? job.short_strain : job.strain;
}

// A sound panel's columns have no smaller squared norms. So M fits in FP16, and so do its products with Y^T C.
constexpr float MOST_KERNEL = 3e4f / KERNEL_SCALE;
static_assert(2 * MOST_KERNEL * Z_SCALE * Z_SCALE < 0x1p6f, "M Y^T C would overflow");
DEVICE float least_square(const Job& job, const Task& task) { return allowed_strain(job, task) * (1 / MOST_KERNEL); }

DEVICE bool has_basis(const Job& job, const Pass& pass) { return pass.is_whole() && (DRAFTS || !job.needs_v); }

// Whether a panel is stored before it is known to be sound. Split ones often are not, and take long to store.
template <bool SPLIT> constexpr bool STORED_AHEAD = DRAFTS || !SPLIT;

DEVICE u32 draft_place(const Job& job, u32 panel) { return panel & (job.drafts - 1); }

// Like `v_index`. Drafts that V does not replace lie behind it, and take turns in one or two places.
DEVICE u32 basis_index(const Job& job, u32 matrix, u32 panel) {
  if (!DRAFTS || !job.needs_v) return v_index(job, matrix, panel);
  return (matrix + 1) * job.v_tiles - (1 + draft_place(job, panel)) * job.tiles;
}

template <bool SPLIT> DEVICE void store_basis(const Job& job, const Task& task, int i, const TileHalves& p) {
  const u32 index = basis_index(job, task.matrix, task.block) + task.tile(i);
  store_tile(job.v_hi[index], p.hi);
  if (SPLIT) store_tile(job.v_lo[index], p.lo);
}

template <bool SPLIT> DEVICE void store_basis(const Block& c, const Job& job, const Task& task, u32 reach) {
  UNROLL for (int i = 0; i < TILES; ++i)
    if (reach >> i & 1) store_basis<SPLIT>(job, task, i, to_halves<SPLIT>(c[i]));
  __syncthreads();
}

DEVICE float inverse_tau() { return fabsf(own_inverse()) * shared().own.r[lane_id()][lane_id()]; }

// A column with nothing below the diagonal has a tau of 2 here, and none with V. So that rules out a draft of V.
// If all are so, the panel may be triangular. V would show that, and spare the other tasks their work.
DEVICE bool has_sound_taus(const Job& job) {
  const u32 reflects = __ballot_sync(ALL_LANES, inverse_tau() > 0.501f);
  return job.needs_v ? reflects == ALL_LANES : reflects != 0;
}

DEVICE float top_of_basis(int row, int column, u32 negated) {
  const float top = shared().own.top[row][column], r = shared().own.r[row][column];
  return row > column ? top : negated >> row & 1 ? top + r : top - r;
}

// A crew warp's piece of the top of Y is half of a StoredTile.
DEVICE Piece top_piece(u32 negated) {
  Piece piece;
  UNROLL for (int k = 0; k < 4; ++k) {
    const int row = 16 * (warp_id() >> 1) + tile_row(k & 2), column = tile_column(2 * (warp_id() & 1) + (k & 1));
    const float upper = top_of_basis(row, column, negated), lower = top_of_basis(row + 1, column, negated);
    to_halves<true>(upper, lower, piece.hi[k], piece.lo[k]);
  }
  return piece;
}

DEVICE void store_top_piece(const Piece& piece, int quarter, StoredTile* hi, StoredTile* lo) {
  const int at = 128 * quarter + lane_id();
  UNROLL for (int k = 0; k < 4; ++k)
    reinterpret_cast<u32*>(hi)[at + 32 * k] = piece.hi[k], reinterpret_cast<u32*>(lo)[at + 32 * k] = piece.lo[k];
}

// Rounding its diagonal entry changes the length of a column of Y, which this factor restores.
DEVICE float own_amends(u32 negated) {
  const int lane = lane_id();
  const float y = top_of_basis(lane, lane, negated), error = unpack_halves(pack_halves(y, 0.f)).x - y;
  return 1.f - error * y * reciprocal(fmaf(y, y, shared().total[lane][lane]));
}

// Four warps hold a quarter each of M.
template <bool AMENDED> DEVICE RowQuarter kernel_piece(float amends = 1.f) {
  const int quarter = warp_id() % CREW;
  float m[STEPS];
  UNROLL for (int k = 0; k < STEPS; ++k) m[k] = kernel_entry(k, quarter);
  UNROLL for (int k = 0; k < STEPS && AMENDED; ++k) m[k] *= amends * from_lane(amends, CREW * k + quarter);
  return RowQuarter(m);
}
""",
    'boost.cuh': r"""// A column whose remainder has shrunk is boosted by a power of two, back into FP16's range. What is still
// faint when its room is used up is negligible, and a unit vector stands in for it.
#pragma once
#include "basis.cuh"

constexpr float STAND_IN = 1 << (NORM_EXPONENT - 1);
constexpr float FAINT = 64.f;  // a squared norm
constexpr float UNSEEN = 0x1p-30f;  // what FP16 may have lost of one

// `care.boost` counts the doublings of each column so far, and `care.room` how many more it may take.
constexpr int STOOD_IN = -1;

// What undoes them, for the column of this lane's number. It is zero for a stand-in.
DEVICE float restoring_factor() {
  const int boost = shared().care.boost[lane_id()];
  return boost == STOOD_IN ? 0.f : power_of_two(-boost);
}

// Brings `total` and `own.top` up to date with each lane's `factor`. That is exact, since it is a power of two.
DEVICE void enter_factors(float factor) {
  UNROLL for (int k = 0; k < PANEL; k += WARPS)
    if (const int row = k + warp_id(); row < PANEL)
      shared().total[row][lane_id()] *= factor * from_lane(factor, row), shared().own.top[row][lane_id()] *= factor;
  __syncthreads();
}

// The same for new stand-ins, whose products with P are rows of its top.
DEVICE void enter_stand_ins(u32 columns) {
  const int lane = lane_id();
  const bool own = columns >> lane & 1;
  auto& top = shared().own.top;
  UNROLL for (int k = 0; k < PANEL; k += WARPS)
    if (const int row = k + warp_id(); row < PANEL) {
      const bool other = columns >> row & 1;
      const float unit = row == lane ? STAND_IN : 0.f;
      if (own) top[row][lane] = unit;
      if (own | other) shared().total[row][lane] = STAND_IN * (other ? top[row][lane] : top[lane][row]);
    }
  __syncthreads();
}

enum class Boosted { NOTHING, ENTERED, SUM_AGAIN };

// A faint column has lost digits in the Gram matrix. Others may only be too small for a sound draft.
DEVICE Boosted boost_columns(Block& c, const Job& job, const Task& task, u32 reach, const Pass& pass) {
  const int lane = lane_id();
  const float square = shared().total[lane][lane];
  const bool faint = pass.covers(lane) && square < FAINT;
  const bool small = DRAFTS && pass.is_whole() && square < least_square(job, task);
  if (!__any_sync(ALL_LANES, faint || small)) return Boosted::NOTHING;
  Care& care = shared().care;
  const int room = care.room[lane], boost = care.boost[lane], wanted = NORM_EXPONENT - 2 - exponent_of(square) / 2;
  const int step = faint ? min(wanted, room) : small ? wanted : 0;
  const float factor = faint && (square + UNSEEN) * power_of_two(2 * step) <= FAINT ? 0.f : power_of_two(step);
  __syncthreads();
  if (warp_id() == 0) {
    care.room[lane] = factor == 0.f ? 0 : max(room - step, 0);
    care.boost[lane] = factor == 0.f || boost == STOOD_IN ? STOOD_IN : boost + step;
  }
  // How far the diagonal lies below this lane's first row, at its first column
  const int diagonal = task.in_diagonal_warp() ? tile_column(0) - 16 * warp_id() - tile_row(0) : PANEL;
  UNROLL for (int q = 0; q < 4; ++q) {
    const float mine = from_lane(factor, tile_column(q));
    UNROLL for (int r = 0; r < 4; ++r) {
      UNROLL for (int i = 0; i < TILES; ++i)
        if (reach >> i & 1) c[i].x[q][r] *= mine;
      if (mine == 0.f && diagonal + q == 8 * (r >> 1) + (r & 1)) c[0].x[q][r] = STAND_IN;
    }
  }
  if (__any_sync(ALL_LANES, faint && factor != 0.f)) return Boosted::SUM_AGAIN;
  if (__any_sync(ALL_LANES, factor > 1.f)) enter_factors(factor);
  if (const u32 negligible = __ballot_sync(ALL_LANES, faint)) enter_stand_ins(negligible);
  return Boosted::ENTERED;
}
""",
    'clear.cu': r"""// Zeroes memory. Unlike a memset, it can start while the kernel ahead still runs, and so can the next kernel.
#include "ptx.cuh"

struct ClearJob {
  uint4* begin;
  i64 count;
};

extern "C" __global__ void __launch_bounds__(32 * WARPS) clear(const ClearJob job) {
  await_kernel_ahead();
  for (i64 i = blockIdx.x * 32 * WARPS + thread_id(); i < job.count; i += gridDim.x * 32 * WARPS) job.begin[i] = uint4{};
}
""",
    'columns.cuh': r"""// Brings a task's columns into registers, measures them, and takes them out again.
#pragma once
#include "team.cuh"

// On their way in, the columns wait in `v`. The swizzle keeps the banks apart.
DEVICE float4* staged(int place, int row, int group) {
  return reinterpret_cast<float4*>(shared().v) + 128 * place + 8 * row + (group ^ (row & 6));
}

// This lane's part of row r of tile i.
DEVICE float4& staged_row(int i, int r) { return staged(warp_id(), tile_row(r), lane_id() >> 2)[128 * WARPS * i]; }

// Columns are copied in aligned groups of four where they can be. A `ragged` row starts inside a group and reaches
// into a ninth. That way is for the inner blocks only, so that nothing beyond a row's ends is read.
struct Rows {
  int first, width, height;  // the task's first column in A, the columns from there on, and A's rows
  const float* a;
  bool aligned, ragged;

  DEVICE Rows(const Job& job, const Task& task)
      : first(PANEL * task.block - border_of(job)), width(job.n - PANEL * task.block), height(job.m - border_of(job)),
        a(job.a + task.matrix * job.a_matrix + first * job.a_column),
        aligned(job.a_column == 1 && ((job.a_matrix | job.a_row | job.n | u64(job.a) >> 2) & 3) == 0),
        ragged(job.a_column == 1 && !aligned && task.block > 0 && width >= PANEL + 4) {}

  DEVICE bool has_column(int column) const { return column < width && (!MAY_HAVE_BORDER || first + column >= 0); }

  // How far into its first group a row starts. Rows four apart agree.
  DEVICE int offset(const Job& job, int row) const { return ((u32(u64(a)) >> 2) + row * u32(job.a_row)) & 3; }
};

// The ninth groups wait in `partial`, behind all else that shares it.
DEVICE float4* ninth(int place, int row) { return shared().partial[2][0][0] + 16 * place + row; }
static_assert(sizeof(Shared::desk) <= 8192 && sizeof(Shared::norms) <= 8192, "the ninths begin there");
static_assert(8192 + 16 * ROWS <= sizeof(Shared::partial), "each row has one");

// All warps start to copy the next task's columns. The crew, once done with `partial`, adds the ninths.
DEVICE void stage_columns(const Job& job) {
  const Task task = next_task();
  if (!task.exists(job)) return;
  const Rows source(job, task);
  const int lane = lane_id();
  const float* a = source.a;
  auto top_row = [&](int place) { return 16 * task.tile_at(place) - border_of(job); };
  if (source.ragged && warp_id() < CREW) {
    ROLLED for (int place = 2 * warp_id() + (lane >> 4); place < SPAN; place += 2 * CREW) {
      const int row = top_row(place) + (lane & 15);
      const float* from = a + row * job.a_row + (PANEL - source.offset(job, row));
      copy_async_or_zero(ninth(place, lane & 15), from, u32(row) < source.height);
    }
    commit_copies();
  }
  if (source.aligned || source.ragged) {
    const int group = lane & 7, down = lane >> 3, rows = source.has_column(4 * group) ? source.height : 0;
    a += 4 * group - source.offset(job, down);
    _Pragma("unroll 2") for (int place = warp_id(); place < SPAN; place += WARPS) {
      const int top = top_row(place) + down;
      const float* from = a + top * job.a_row;
      UNROLL for (int k = 0; k < 16; k += 4)
        copy_async_or_zero(staged(place, down + k % 8, group) + 8 * (k & 8), from + k * job.a_row, u32(top + k) < rows);
    }
  } else {
    // A float at a time: the lanes lie along a row, or along two columns.
    auto copy = [&](int row, int column, int down, int across) {
      const i64 step = down * job.a_row + across * job.a_column;
      ROLLED for (int place = warp_id(); place < SPAN; place += WARPS) {
        const int top = top_row(place), rows = top < 0 ? 0 : source.height - top;
        const float* from = a + (top + row) * job.a_row + column * job.a_column;
        UNROLL for (int k = 0; k < 16; ++k, from = settled(from + step)) {
          const int r = row + k * down, c = column + k * across;
          copy_async_or_zero(&staged(place, r, c >> 2)->x + (c & 3), from, r < rows && source.has_column(c));
        }
      }
    };
    if (job.a_column <= job.a_row) copy(0, lane, 1, 0);
    else copy(lane & 15, lane >> 4, 0, 2);
  }
  commit_copies();
}

// Asks for a task's columns in L2. That is coherent, so it may be done before the kernel ahead has ended.
DEVICE void prefetch_columns(const Job& job, const Task& task) {
  const int column = max(min(PANEL * task.block + 8 * (thread_id() & 3), job.n - 1) - border_of(job), 0);
  const float* a = job.a + task.matrix * job.a_matrix + column * job.a_column;
  ROLLED for (int row = thread_id() >> 2; row < job.m - border_of(job); row += THREADS / 4)
    prefetch(a + row * job.a_row);
}

// Moves this warp's ragged rows to the start of their places.
DEVICE void straighten(const Job& job, const Rows& source) {
  ROLLED for (int r = 0; r < 4; ++r) {
    const int group = (lane_id() >> 2) + 1, offset = source.offset(job, tile_row(r));
    const float4* from = group < 8 ? staged(warp_id(), tile_row(r), group) : ninth(warp_id(), tile_row(r));
    float x[TILES][5];
    UNROLL for (int i = 0; i < TILES; ++i, from += (group < 8 ? 128 : 16) * WARPS) {
      const float4 own = staged_row(i, r), more = *from;
      const float both[7] = {own.x, own.y, own.z, own.w, more.x, more.y, more.z};
      UNROLL for (int q = 0; q < 5; ++q) x[i][q] = offset & 2 ? both[q + 2] : both[q];
      UNROLL for (int q = 0; q < 4; ++q) x[i][q] = offset & 1 ? x[i][q + 1] : x[i][q];
    }
    __syncwarp();
    UNROLL for (int i = 0; i < TILES; ++i) staged_row(i, r) = make_float4(x[i][0], x[i][1], x[i][2], x[i][3]);
  }
}

DEVICE void load_columns(Block& c, const Job& job, const Task& task) {
  await_copies<0>();
  __syncthreads();
  if (const Rows source(job, task); source.ragged) straighten(job, source);
  UNROLL for (int k = 0; k < 4 * TILES; ++k) set_row(c[k % TILES], k / TILES, staged_row(k % TILES, k / TILES));
}

// Stores value(i) as tile i.
template <class Value> DEVICE void store_columns(const Job& job, const Task& task, Value value) {
  const int border = border_of(job), height = job.m - border;
  const u32 pitch = job.out_pitch >> 2;
  const u32 column = PANEL / 4 * task.block + (lane_id() >> 2) - border / 4;
  const u32 top = tile_row(0) - border, m = column < pitch ? height : 0;
  float4* out = reinterpret_cast<float4*>(job.out) + u64(task.matrix) * height * pitch + column;
  UNROLL for (int i = 0; i < TILES; ++i) {
    const Tile tile = value(i);
    UNROLL for (int r = 0; r < 4; ++r) {
      const u32 row = 16 * task.tile(i) + top + 8 * (r >> 1) + (r & 1);
      store_if(row < m, out + u64(row) * pitch, row_of(tile, r));
    }
  }
}

DEVICE void fill_columns(const Job& job, const Task& task, float value) {
  Tile tile;
  UNROLL for (int k = 0; k < 16; ++k) tile.x[k / 4][k % 4] = value;
  store_columns(job, task, [&](int) { return tile; });
}

// Multiplies each column by a power of two.
struct ColumnScales {
  Scale of[4];
  bool extreme;

  // `exponent` belongs to the column of this lane's number.
  DEVICE explicit ColumnScales(int exponent) : extreme(__any_sync(ALL_LANES, exponent < -126 || exponent > 126)) {
    UNROLL for (int q = 0; q < 4; ++q) of[q] = Scale::of(from_lane(exponent, tile_column(q)));
  }

  DEVICE void apply(Tile& tile) const {
    UNROLL for (int k = 0; k < 16; ++k) tile.x[k / 4][k % 4] *= of[k / 4].first;
    if (extreme)
      UNROLL for (int k = 0; k < 16; ++k) tile.x[k / 4][k % 4] *= of[k / 4].second;
  }
};

// The upper word of a double keeps its range and 20 bits, and sorts as an integer with NaN on top.
DEVICE u32 upper_word(double x) { return __double2hiint(x) & 0x7fffffff; }
DEVICE double from_upper_word(u32 word) { return __hiloint2double(word, 0); }
constexpr u32 INFINITE = 0x7ff00000;

// Over this warp's rows, the 1-norm and the squared 2-norm of the column of this lane's number.
template <bool SCALED> DEVICE double2 partial_norms(const Block& c) {
  float2 mine = {};
  int own_exponent = 0;
  UNROLL for (int q = 0; q < 4; ++q) {
    float largest = 0.f, sum = 0.f, squares = 0.f;
    if (SCALED) {
      UNROLL for (int k = 0; k < 4 * TILES; ++k) largest = fmaxf(largest, fabsf(c[k / 4].x[q][k % 4]));
      UNROLL for (int d = 1; d < 4; d *= 2) largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, d));
    }
    const int exponent = SCALED ? exponent_of(largest) : 0;
    UNROLL for (int k = 0; k < 4 * TILES; ++k) {
      const float x = SCALED ? c[k / 4].x[q][k % 4] * power_of_two(-exponent) : c[k / 4].x[q][k % 4];
      sum += fabsf(x), squares = fmaf(x, x, squares);
    }
    UNROLL for (int d = 1; d < 4; d *= 2)
      sum += __shfl_xor_sync(ALL_LANES, sum, d), squares += __shfl_xor_sync(ALL_LANES, squares, d);
    if ((lane_id() & 3) == q) mine = make_float2(sum, squares), own_exponent = exponent;
  }
  const double unit = from_upper_word((own_exponent + 1023) << 20);
  return make_double2(mine.x * unit, mine.y * unit * unit);
}

// The same over all rows, in the crew.
DEVICE double2 column_norms(Team& team) {
  double2 norms = {};
  UNROLL for (int warp = 0; warp < WARPS; ++warp)
    norms.x += shared().norms[warp][lane_id()].x, norms.y += shared().norms[warp][lane_id()].y;
  if (!team.alone()) {
    const Share words = {__uint_as_float(upper_word(norms.x)), __uint_as_float(upper_word(norms.y))};
    norms = double2{};
    team.trade(words, [&](const Share& other) {
      norms.x += from_upper_word(__float_as_uint(other[0])), norms.y += from_upper_word(__float_as_uint(other[1]));
    });
  }
  return norms;
}

// A first look at the norms of the blocks before a task's, which may still be zeros.
DEVICE u32 peek_norms(const Job& job, const Task& task) {
  if (warp_id() || !task.block) return 0;
  return load_relaxed(job.norms + u32(task.matrix * job.blocks + min(lane_id(), task.block - 1)));
}

// The 1-norm of the first `blocks` blocks of a matrix, as an upper word.
DEVICE u32 leading_norm(const Job& job, int matrix, int blocks, u32 word = 0) {
  u32 largest = 1;
  ROLLED for (int first = 0; first < blocks; first += 32) {
    const u32* mine = job.norms + u32(matrix * job.blocks + min(first + lane_id(), blocks - 1));
    while (__any_sync(ALL_LANES, word == 0)) word = load_relaxed(mine);
    largest = max(largest, word), word = 0;
  }
  return __reduce_max_sync(ALL_LANES, largest) - 1;
}

// Of doubles that may lie outside the range of a float, at the speed of floats. 0 / 0 is 0.
DEVICE float quotient(double a, double b) {
  const double scale = from_upper_word(0x7fe00000 - (upper_word(b) & INFINITE));
  return a == 0. ? 0.f : float(a * scale) * reciprocal(float(b * scale));
}

constexpr float FP16_SHARE = 12.f;  // of the tolerance, over dropping's. Dropping may have what FP16 leaves unused.
constexpr float TIGHT = 0.8f;  // of FP16's limit
constexpr float MOST_NOISE = 0x1p-10f;  // of a column's norm: two of FP16's roundings

// How much care a task's columns need. The tolerance is a multiple of the matrix's 1-norm, which is at least
// that of the columns up to these. An error of relative size e in these columns has a 1-norm of at most
// e sqrt(m) times their largest 2-norm. `risk` is the ratio of the two, so it errs on the safe side.
DEVICE void judge(double2 norms, const Job& job, const Task& task, u32 peeked) {
  const u32 own = __reduce_max_sync(ALL_LANES, upper_word(norms.x)), square = upper_word(norms.y);
  if (thread_id() == 0 && task.member == 0)
    store_relaxed(job.norms + i64(task.matrix) * job.blocks + task.block, own + 1);
  const u32 leading = max(own, leading_norm(job, task.matrix, task.block, peeked));
  const double norm = from_upper_word(leading);
  const float risk = sqrtf(job.m * quotient(norms.y, norm * norm));
  // Where a few entries make up a column, their roundings do not average out.
  const float spikiness = 1.f + fminf(4.f * quotient(norms.y, norms.x * norms.x), 0.6f);
  const bool negligible = own == 0 || __all_sync(ALL_LANES, risk < (1 + FP16_SHARE) * job.drop_limit);
  const bool split = !__all_sync(ALL_LANES, risk * spikiness < job.fp16_limit);
  const bool tight = !__all_sync(ALL_LANES, risk * spikiness < TIGHT * job.fp16_limit);
  const float largest = __uint_as_float(__reduce_max_sync(ALL_LANES, __float_as_uint(risk)));
  Care& care = shared().care;
  const int exponent = square ? NORM_EXPONENT - 1 - ((int(square >> 20) - 1023) >> 1) : 0;
  const float unused = 1.f - risk * spikiness * reciprocal(job.fp16_limit);
  const float noise = fminf(MOST_NOISE, (1.f + FP16_SHARE * unused) * job.drop_limit * reciprocal(risk));
  care.exponent[lane_id()] = exponent;
  care.noise[lane_id()] = noise * noise * float(from_upper_word(square + (u32(2 * exponent) << 20)));
  care.room[lane_id()] = square ? min(max(exponent_of(risk * reciprocal(job.drop_limit)) - 7, 0), MOST_ROOM) : 0;
  care.boost[lane_id()] = 0;
  if (lane_id()) return;
  if (!STAYS || task.block == 0) care.wary = false;  // or else gather_news sets it
  care.pass_growth = 0.f, care.lacks_ticket = true, shared().rounds = 0;
  care.finite = leading < INFINITE, care.negligible = negligible, care.split = split, care.tight = tight;
  care.growth = (split ? 4.f : 1.f) * job.growth_budget / largest;  // FP16 has left its share unused
}

// Fills in `care`. Once the columns have left `v`, all warps call meanwhile().
template <class Meanwhile>
DEVICE void assess(const Block& c, const Job& job, const Task& task, Team& team, u32 peeked, Meanwhile meanwhile) {
  double2 part = partial_norms<false>(c);
  const bool in_range = part.x == 0. || (part.x > 0x1p-45 && part.x < 0x1p60);  // or else squares were lost
  if (!__all_sync(ALL_LANES, in_range)) part = partial_norms<true>(c);
  shared().norms[warp_id()][lane_id()] = part;
  __syncthreads();
  meanwhile();
  if (warp_id() < (TEAMS ? CREW : 1)) {
    const double2 norms = column_norms(team);
    if (warp_id() == 0) judge(norms, job, task, peeked);
  }
  __syncthreads();
}
""",
    'corner.cuh': r"""// A square panel is ill-conditioned even in a Gaussian matrix, and would take several passes. So unless Q is wanted,
// one warp factors the last corner of a square matrix by plain Householder, and makes neither V nor T.
// This code runs once, so it is not in the instruction cache. It is kept short for that reason.
#pragma once
#include "task.cuh"

// The first two warps hold the corner, and lay it on the desk while it is still scaled.
DEVICE void lay_out_corner(const Tile& tile) {
  UNROLL for (int r = 0; r < 4; ++r)
    *reinterpret_cast<float4*>(shared().desk.rows[16 * warp_id() + tile_row(r)] + tile_column(0)) = row_of(tile, r);
}

OUT_OF_LINE void factor_desk(int m, int n, float* h, int pitch, float* tau) {
  hold_ids();
  Column<PANEL> column = {*pinned(&shared().desk), lane_id()};  // at a constant address, stores go a float at a time
  UNROLL for (int i = 0; i < PANEL; ++i) column.x[i] = shared().desk.rows[i][lane_id()];
  const Finished finished = column.reflect_all<PANEL / 2>(m, n);
  const Scale undo = Scale::of(-shared().care.exponent[lane_id()]);
  if (lane_id() >= n) return;
  tau[lane_id()] = finished.tau;
  _Pragma("unroll 2") for (int i = 0; i < m; ++i) {
    const float x = shared().desk.rows[i][lane_id()];
    h[i * pitch + lane_id()] = i > lane_id() ? x * finished.scale : undo(x);
  }
}

// The same warps call this once they have stored their columns.
DEVICE void factor_corner(const Job& job, const Task& task) {
  const int m = job.m - border_of(job), n = job.n - border_of(job), first = PANEL * task.block - border_of(job);
  meet_at(CORNER_BARRIER, 2);
  if (warp_id() == 0)
    factor_desk(m - first, n - first, job.out + (i64(task.matrix) * m + first) * job.out_pitch + first, job.out_pitch,
                job.tau + i64(task.matrix) * n + first);
}
""",
    'draft.cuh': r"""// A short cut for the chain of panels: the next tasks start on a panel while it is still being factored.
//
// Below its top, the Y of basis.cuh is the panel itself. That is its draft, and most of Y^T C can be summed from it.
// The top of Y follows with M, as the answer. An unsound panel answers with a refusal. It may offer another draft
// after each round of separate.cuh. If none is sound, V and T are awaited.
#pragma once
#include "basis.cuh"
#include "reflect.cuh"

constexpr int MOST_DRAFTS = 3, NO_DRAFT = -1;  // a panel numbers its drafts by the rounds before them

// An answer needs no fence, since no 16 bytes of it begin with either of these NaNs.
constexpr u32 AWAITED = 0xffffffffu, REFUSED = 0xfffffffeu;
constexpr int ANSWERERS = 32 * SERIAL_WARPS;
static_assert(!DRAFTS || MOST_DRAFTS * 2 * ANSWERERS * sizeof(uint4) == 24576, "blocked.py gives each panel this");

// The places are used again once the last reader has a panel of its own.
DEVICE uint4* answer_of(const Job& job, const Task& task, u32 panel, int draft, int thread) {
  const u32 member = TEAMS ? task.matrix * job.members + task.member : task.matrix;
  const u32 place = member * job.drafts + draft_place(job, panel);
  return job.answers + ((place * MOST_DRAFTS + draft) * 2 * ANSWERERS + thread);
}

DEVICE void post_answer(const Job& job, const Task& task, int draft, uint4 hi, uint4 lo) {
  uint4* to = answer_of(job, task, task.block, draft, thread_id());
  store_relaxed(to, hi), store_relaxed(to + ANSWERERS, lo);
}

DEVICE void post_mark(const Job& job, const Task& task, int draft, u32 mark) {
  if (warp_id() < SERIAL_WARPS) post_answer(job, task, draft, make_uint4(mark, 0, 0, 0), make_uint4(mark, 0, 0, 0));
}

// The crew posts the top of Y, and the next four warps M.
DEVICE void post_answer(const Job& job, const Task& task, int draft, const Piece& x) {
  post_answer(job, task, draft, make_uint4(x.hi[0], x.hi[1], x.hi[2], x.hi[3]),
              make_uint4(x.lo[0], x.lo[1], x.lo[2], x.lo[3]));
}

// The two tiles of the top of Y lie in t[0], with their low halves behind them.
DEVICE StoredTile* answered_top() { return reinterpret_cast<StoredTile*>(shared().t); }

// The warps behind the crew bring the top of Y, also to its place in `v`, and M to t[1]. Returns false for a refusal.
DEVICE bool await_answer(const Job& job, const Task& task, int panel, int draft) {
  const int warp = warp_id() - CREW;
  const uint4* from = answer_of(job, task, panel, draft, 32 * warp + lane_id());
  const u32 tile = 2 * panel - task.top, place = min(tile - task.shift, tile - task.shift + SPAN);
  uint4 hi, lo;
  do hi = load_relaxed(from), lo = load_relaxed(from + ANSWERERS);
  while (__any_sync(ALL_LANES, max(lo.x, hi.x) == AWAITED));
  if (warp < CREW) {
    const Piece piece = {{hi.x, hi.y, hi.z, hi.w}, {lo.x, lo.y, lo.z, lo.w}};
    store_top_piece(piece, warp, answered_top(), answered_top() + 2);
    if (tile < SPAN) store_top_piece(piece, warp, shared().v[0][0] + place, shared().v[1][0] + place);
  } else {
    const int at = StoredSquare::block(lane_id() & 3, warp - CREW) + (lane_id() & 28);
    *reinterpret_cast<uint4*>(shared().t[1].hi + at) = hi, *reinterpret_cast<uint4*>(shared().t[1].lo + at) = lo;
  }
  return hi.x != REFUSED;
}

// The warps that hold the top of C, in the tiles `tops`, lay it in `total`.
DEVICE void lay_out_top(const Block& c, u32 tops) {
  auto* rows = shared().total + 16 * (warp_id() & 1);
  UNROLL for (int i = 0; i < TILES; ++i)
    if (tops >> i & 1)
      UNROLL for (int r = 0; r < 4; ++r)
        *reinterpret_cast<float4*>(rows[tile_row(r)] + tile_column(0)) = copied(row_of(c[i], r));
}

// From Y^T C below the top, the crew leaves Z in `y`.
template <bool SPLIT> DEVICE void solve_draft(Share& x) {
  float4 sum[2][1] = {{make_float4(x[0], x[1], x[2], x[3])}, {make_float4(x[4], x[5], x[6], x[7])}};
  UNROLL for (int i = 0; i < 2; ++i) {
    TileHalves y, c;
    load_tile<false>(y.hi, reinterpret_cast<const uint4*>(answered_top() + i) + lane_id());
    load_tile<false>(y.lo, reinterpret_cast<const uint4*>(answered_top() + 2 + i) + lane_id());
    UNROLL for (int s = 0; s < 2; ++s) {
      const auto* rows = shared().total + (16 * i + tile_row(2 * s));
      to_halves<true>(rows[0][tile_column(warp_id())], rows[1][tile_column(warp_id())], c.hi[0][s], c.lo[0][s]);
    }
    add_inner<true>(sum, y, c, 0);
  }
  UNROLL for (int p = 0; p < 2; ++p)
    x[4 * p] = sum[p]->x, x[4 * p + 1] = sum[p]->y, x[4 * p + 2] = sum[p]->z, x[4 * p + 3] = sum[p]->w;
  multiply<true>(shared().t[1], x, 1 / V_SCALE);
  store_y<SPLIT>(x, -(SPLIT ? Z_SCALE : 1.f) / (T_SCALE * V_SCALE));
}

// Waits for the panel's first draft after `last`. Returns HAS_LO and the bits of such drafts, if any.
DEVICE u32 await_draft(const Job& job, const Task& task, int panel, int last) {
  const u32* word = job.status + panel_index(job, task.matrix, task.member, panel);
  const u32 later = (0 - HAS_DRAFT) << (last + 1);
  u32 status;
  do status = load_acquire(word);
  while (__any_sync(ALL_LANES, !(status & (later | HAS_V | READY))));
  return from_lane(status & (later | HAS_LO), 0);
}

// Returns false, and leaves the columns alone, if the panel has no sound draft.
template <bool SPLIT> DEVICE bool apply_draft(Block& c, const Job& job, const Task& task, Team& team, int panel) {
  forget_addresses();
  __syncthreads();
  lay_out_top(c, task.reach(job, panel) ^ task.reach(job, panel + 1));
  ROLLED for (int draft = NO_DRAFT;;) {
    forget_addresses();
    const u32 reach = task.reach(job, panel + 1), status = await_draft(job, task, panel, draft);
    draft = __ffs(status / HAS_DRAFT) - 1;
    if (warp_id() + lane_id() == 0) shared().care.wary = draft != 0;
    if (draft == NO_DRAFT) return false;
    Source::of(job, task, basis_index(job, task.matrix, panel), reach, status & HAS_LO ? reach : 0).fetch<SPLIT>(job);
    if (!SPLIT) commit_copies(), await_copies<0>(), __syncwarp();
    project<SPLIT>(c, pinned(own_rows(0)), reach);
    __syncthreads();
    Share b;
    if (warp_id() < CREW) sum_partials(b), team.sum(b, panel);
    team.spread<PANEL + 4>(shared().total, panel);
    if (!__all_sync(ALL_LANES, __syncthreads_and(warp_id() < CREW || await_answer(job, task, panel, draft)))) continue;
    if (warp_id() < CREW) solve_draft<SPLIT>(b);
    break;
  }
  forget_addresses();
  const u32 reach = task.reach(job, panel);
  __syncthreads();
  update<SPLIT>(c, pinned(own_rows(0)), reach, Nothing{});
  return true;
}
""",
    'earlier.cuh': r"""// Applies a matrix's earlier panels to a task's columns, in order, as they are published.
#pragma once
#include "draft.cuh"
#include "reflect.cuh"

// All members of a team must choose the same panels, whenever they look. So the choice rests on what cannot change.
DEVICE bool comes_late(const Task& task, int panel) { return EAGER && panel == task.block - 1; }

// How many panels reach this member's rows.
DEVICE int earlier_panels(const Job& job, const Task& task) {
  return min(min(task.block, job.panels), (task.top + SPAN) / 2);
}

// The clerk looks at the panels from `base` on for all warps, and may wait until the first is ready.
DEVICE void gather_news(const Job& job, const Task& task, int base, bool waits) {
  const int count = earlier_panels(job, task), panel = min(base + lane_id(), count - 1);
  if (!is_clerk() || !count) return;
  const u32* word = job.status + panel_index(job, task.matrix, task.member, panel);
  const u32 live = comes_late(task, panel) ? HAS_V : LIVE;
  u32 status, ready;
  do status = load_acquire(word), ready = __ballot_sync(ALL_LANES, status & (READY | live));
  while (waits && !(ready & 1));
  const News news = {ready, __ballot_sync(ALL_LANES, status & live), __ballot_sync(ALL_LANES, status & HAS_LO)};
  if (lane_id() == 0) shared().news = news;
  if (STAYS && lane_id() == 31) shared().care.wary = status & SEPARATED;  // the last look is at the last panel
  if (BULK) order_fetches();
}

// Up to 32 panels from `base` on. The first `ready` are known, and bit i of `todo` asks for panel base + i.
struct Window {
  int base, size, ready;
  u32 todo, has_lo;

  DEVICE void read_news() {
    const News news = shared().news;
    const u32 waiting = from_lane(~news.ready, 0), unseen = ALL_LANES << ready;
    ready = min(waiting ? __ffs(waiting) - 1 : 32, size);
    todo |= from_lane(news.live, 0) & unseen & ALL_LANES >> (32 - ready), has_lo = from_lane(news.has_lo, 0);
  }
};

// The tiles in which this warp has only zeros, as it has far from a band. Looking pays only in the tallest tasks.
DEVICE u32 blank_tiles(const Block& c) {
  if (ROWS < 1024) return 0;
  u32 blank = 0;
  UNROLL for (int i = 0; i < TILES; ++i) {
    u32 bits = 0;
    UNROLL for (int k = 0; k < 16; ++k) bits |= __float_as_uint(c[i].x[k / 4][k % 4]);
    blank |= u32(bits << 1 == 0) << i;
  }
  return __reduce_and_sync(ALL_LANES, blank);
}

// Applies panels until none is known to be ready. Lane i holds the `reach` of the window's i-th.
// The `blank` tiles add nothing to W, so V is fetched for them only once there is an update.
// Stops at a panel that finds the columns quiet when the one before did not, and returns it. Otherwise returns -1.
template <bool SPLIT> DEVICE int apply_ready_panels(
    Block& c, const Job& job, const Task& task, Team& team, Window& window, u32 reach, u32 blank, u32& fetches,
    bool& quiet) {
  constexpr bool IN_BULK = BULK && !SPLIT;
  Reflectors next;
  Source source;
  auto source_of = [&](const Reflectors& v, u32 tiles) {
    const u32 lows = SPLIT ? lows_of(job, task, v.panel, tiles, window.has_lo >> (v.panel - window.base) & 1) : 0;
    return Source::of(job, task, v_index(job, task.matrix, v.panel), tiles, lows, SPLIT ? 0 : v.side);
  };
  auto choose_next = [&](int side) {
    const int i = __ffs(window.todo) - 1;
    next = {window.base + i, side, from_lane(reach, i)};
    window.todo &= window.todo - 1;
    const bool with_t = !comes_late(task, next.panel);
    if (IN_BULK) return fetch_in_bulk(job, task, next.panel, side, with_t);
    source = source_of(next, next.reach & ~blank);
    if (with_t && fetches_t()) fetch_t<SPLIT>(job, panel_index(job, task.matrix, task.member, next.panel), side);
    if (!SPLIT) source.fetch<false>(job), commit_copies();
  };
  choose_next(fetches & 1);
  if (SPLIT) source.fetch<true>(job);
  bool more;
  ROLLED do {
    const Reflectors v = {next.panel, int(fetches & 1), next.reach};
    more = window.todo;
    const bool runs_out = more && !(window.todo & (window.todo - 1)) && window.ready < window.size;
    const bool late = comes_late(task, v.panel), was_quiet = quiet;
    if (!SPLIT && more) choose_next(v.side ^ 1);
    if (IN_BULK) await_fetch(fetches);
    else if (!SPLIT) more ? await_copies<1>() : await_copies<0>(), __syncwarp();
    ++fetches;
    // Split operands leave no room to fetch ahead, so each tile takes the place of one that is done with.
    auto refill = [&](int i) {
      if (!SPLIT || !more) return;
      if (i == 0) choose_next(v.side ^ 1);
      __syncwarp(), source.fetch_tile<true>(job, i);
    };
    auto meanwhile = [&] {
      if (runs_out) gather_news(job, task, window.base, false);
      if (!late || !fetches_t()) return;
      const u32 index = panel_index(job, task.matrix, task.member, v.panel);
      while (__any_sync(ALL_LANES, !(load_acquire(job.status + index) & READY))) {}
      fetch_t<SPLIT>(job, index, v.side), commit_copies(), await_copies<0>();
      sync_warps<2 * CREW>();
    };
    const uint4* rows = rows_of<SPLIT>(v);
    quiet = find_z<SPLIT, false>(c, rows, {v.panel, v.side, v.reach & ~blank}, team, Whole{}, meanwhile, late);
    if (SPLIT && !quiet) {
      if (v.reach & blank) source_of(v, v.reach & blank).template fetch<true>(job), await_copies<0>(), __syncwarp();
      blank = 0;
    }
    update<SPLIT>(c, rows, SPLIT && quiet ? 0 : v.reach, refill);
    if (!SPLIT && quiet && !was_quiet) {
      if (IN_BULK && more) await_fetch(fetches++);
      return await_copies<0>(), v.panel;
    }
    if (runs_out) window.read_news();
  } while (more);
  return -1;
}

// Clears the rows that a panel reaches if they hold nothing but rounding noise, and returns whether it did.
DEVICE bool drop_noise(Block& c, const Job& job, const Task& task, Team& team, int panel) {
  const u32 reach = from_lane(task.reach(job, panel), 0);
  store_partial<false>(reach, [&](int i, bool, TileHalves& a, TileHalves& b) { a = b = to_halves<false>(c[i]); });
  __syncthreads();
  bool faint = true;
  if (warp_id() < CREW) {
    Share x;
    sum_partials(x);
    team.sum(x, panel);
    UNROLL for (int i = 0; i < 8; ++i)
      faint &= tile_column(i / 2) != share_column(i % 2) || x[i] <= shared().care.noise[share_column(i % 2)];
  }
  if (!__all_sync(ALL_LANES, __syncthreads_and(faint))) return false;
  UNROLL for (int i = 0; i < TILES; ++i)
    if (reach >> i & 1) c[i] = {};
  return true;
}

// Applies the panels [first, count). The task's last `drafts` are taken one by one, as drafts if they can be.
// Returns false if the columns were used up on the way, as those that depend on earlier ones are.
template <bool SPLIT>
DEVICE bool apply_earlier_panels(Block& c, const Job& job, const Task& task, Team& team, int first, int count) {
  u32 fetches = 0;
  bool quiet = true;
  ROLLED for (int base = first, ready; base < count; base += ready) {
    const bool drafted = DRAFTS && base >= task.block - job.drafts;
    ready = 1;
    if (drafted && apply_draft<SPLIT>(c, job, task, team, base)) continue;
    const int end = drafted ? base + 1 : DRAFTS ? min(count, task.block - job.drafts) : count;
    const u32 reach = task.reach(job, min(base + lane_id(), end - 1)), blank = SPLIT ? blank_tiles(c) : 0;
    if (base || __all_sync(ALL_LANES, !(shared().news.ready & 1)))
      __syncthreads(), gather_news(job, task, base, true), __syncthreads();
    Window window = {base, min(end - base, 32)};
    window.read_news();
    const int stop =
        window.todo ? apply_ready_panels<SPLIT>(c, job, task, team, window, reach, blank, fetches, quiet) : -1;
    ready = window.ready;
    if (SPLIT || stop < 0) continue;
    if (drop_noise(c, job, task, team, stop)) return false;
    ready = stop + 1 - base;
  }
  return true;
}
""",
    'factor.cu': r"""// Left-looking blocked Householder QR of a whole batch, in one launch.
//
// Each task loads its 32 columns, applies the earlier panels as they are published, factors its own panel,
// publishes that, and stores its columns. So A is read once, H is written once, and look-ahead is free.
// A thread block that STAYS goes on to another task, whose columns arrive while it ends the last.
#include "columns.cuh"
#include "corner.cuh"
#include "earlier.cuh"
#include "panel.cuh"

DEVICE bool has_panel(const Job& job, const Task& task) {
  return task.block < job.panels && task.member >= lowest_member(job, task.block);
}

// Says that the task has no reflectors, and sets its tau to `value`.
DEVICE void skip_panel(const Job& job, const Task& task, float value) {
  if (has_panel(job, task) && thread_id() == 0)
    store_relaxed(job.status + panel_index(job, task.matrix, task.member, task.block), READY);
  if (warp_id() == 0) store_tau(job, task, value);
  if (STAYS) announce(job, take_ticket(job)), __syncthreads();
}

enum class Outcome { FACTORED, APPLIED, USED_UP };

// Operands are split from the start if the columns need that. The short panels add most to FP16's error, so columns
// that are `tight` take those split too. Taller matrices have more room, and there the mere code would cost 7%.
DEVICE Outcome apply_and_factor(Block& c, const Job& job, Task& task, Team& team) {
  forget_addresses();
  int first = 0;
  if (__all_sync(ALL_LANES, !shared().care.split)) {
    constexpr bool MAY_SPLIT = !TEAMS && ROWS < 1024;
    auto in_fp16 = [&] {
      if (!MAY_SPLIT) return earlier_panels(job, task);
      const bool splits_short = ALL_SPLIT_SHORT || __all_sync(ALL_LANES, shared().care.tight);
      return min(earlier_panels(job, task), splits_short ? job.first_short : job.panels);
    };
    if (!apply_earlier_panels<false>(c, job, task, team, 0, in_fp16())) return Outcome::USED_UP;
    if (!MAY_SPLIT || in_fp16() == earlier_panels(job, task)) {
      if (!has_panel(job, task)) return Outcome::APPLIED;
      return factor_panel<false>(c, job, task, team), Outcome::FACTORED;
    }
    first = job.first_short;
  }
  forget_addresses();
  apply_earlier_panels<true>(c, job, task, team, first, earlier_panels(job, task));
  if (!has_panel(job, task)) return Outcome::APPLIED;
  return factor_panel<true>(c, job, task, team), Outcome::FACTORED;
}

DEVICE void work(Block& c, const Job& job, Task task, Team& team) {
  const Outcome outcome = apply_and_factor(c, job, task, team);
  const bool factors = outcome == Outcome::FACTORED;
  const bool has_corner =
      outcome == Outcome::APPLIED && task.in_diagonal_warp() && PANEL * task.block < min(job.m, job.n);
  if (!factors) team.leave(), skip_panel(job, task, 0.f);
  if (STAYS) stage_columns(job);

  forget_addresses();
  const u32 holds_v = factors ? task.reach(job, task.block) : 0;
  const ColumnScales undo(-shared().care.exponent[lane_id()]);
  store_columns(job, task, [&](int i) {
    Tile tile = c[i];
    if (i == 0 && has_corner) lay_out_corner(tile);
    if (holds_v >> i & 1)
      UNROLL for (int k = 0; k < 16; ++k) tile.x[k / 4][k % 4] *= 1 / V_SCALE;
    else undo.apply(tile);
    if (i == 0 && factors && task.in_diagonal_warp())
      UNROLL for (int k = 0; k < 16; ++k) {
        const int row = 16 * warp_id() + tile_row(k % 4), column = tile_column(k / 4);
        const float r = undo.of[k / 4](shared().own.r[row][column]);
        if (row <= column) tile.x[k / 4][k % 4] = r;
      }
    return tile;
  });
  if (has_corner) factor_corner(job, task);
}

// The border's columns were loaded as zeros. They become those of I, at the scale of the others.
DEVICE void draw_border(Tile& tile) {
  UNROLL for (int k = 0; k < 16; ++k)
    if (tile_column(k / 4) == tile_row(k % 4)) tile.x[k / 4][k % 4] = STAND_IN;
}

DEVICE void do_task(const Job& job, const Task& task) {
  const u32 peeked = peek_norms(job, task);
  Team team(job, task);
  Block c;
  load_columns(c, job, task);
  assess(c, job, task, team, peeked, [&] { expect_fetches(), gather_news(job, task, 0, false); });
  const Care& care = shared().care;
  // A vote tells the compiler that all lanes agree.
  if (__all_sync(ALL_LANES, !care.finite || care.negligible)) {
    const float value = care.finite ? 0.f : not_a_number();
    skip_panel(job, task, value);
    if (STAYS) stage_columns(job);
    return fill_columns(job, task, value);
  }
  const ColumnScales scales(care.exponent[lane_id()]);
  UNROLL for (int i = 0; i < TILES; ++i) scales.apply(c[i]);
  if (border_of(job) && task.block == 0 && warp_id() == 0) draw_border(c[0]);
  work(c, job, task, team);
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) factor(const Job job) {
  if (!STAYS && !TEAMS) prefetch_columns(job, Task::of(job, blockIdx.x));  // that ticket is about to be taken
  await_kernel_ahead();  // every load depends on the ticket, so none can move ahead of this
  first_task(job);
  stage_columns(job);
  ROLLED do {
    forget_addresses();
    const Task task = next_task();
    if (!task.exists(job)) return;
    do_task(job, task);
  } while (STAYS);
}
""",
    'fetch.cuh': r"""// Copies a panel's V and T to shared memory: each warp its own rows, or the copy engine all of them.
#pragma once
#include "task.cuh"

// This lane's 16 bytes in the first half of its warp's tile 0. A tile has 64 such.
DEVICE uint4* own_rows(int side) { return reinterpret_cast<uint4*>(shared().v[side][0] + warp_id()) + lane_id(); }

constexpr int TILE_STEP = 64 * WARPS, SIDE_STEP = 64 * SPAN;

// Where this warp's rows of a panel's V come from, and where they go.
struct Source {
  const uint4* from;
  uint4* to;
  u32 reach, wraps;  // the tiles to fetch, and those of them that the task's shift has brought from the top
  u32 lows;          // those that have a low half

  DEVICE static Source of(const Job& job, const Task& task, u32 index, u32 reach, u32 lows, int side = 0) {
    const u32 place = task.shift + warp_id();
    const auto from = reinterpret_cast<const uint4*>(job.v_hi + (i64(index + place) + task.top)) + lane_id();
    return {settled(from), own_rows(side), reach, ALL_LANES << (SPAN + WARPS - 1 - place) / WARPS, lows};
  }

  // Starts to copy tile i. A split tile is a group of copies by itself, so that work can begin on the first.
  template <bool SPLIT> DEVICE void fetch_tile(const Job& job, int i) const {
    const uint4* hi = (wraps >> i & 1 ? settled(from - SIDE_STEP) : from) + TILE_STEP * i;
    uint4* place = to + TILE_STEP * i;
    if (reach >> i & 1) copy_async(place, hi), copy_async(place + 32, hi + 32);
    if (!SPLIT) return;
    const uint4* lo = hi + 64 * (job.v_lo - job.v_hi);
    place += SIDE_STEP;
    if (lows >> i & 1) copy_async(place, lo), copy_async(place + 32, lo + 32);
    else if (reach >> i & 1) place[0] = place[32] = uint4{};
    commit_copies();
  }

  template <bool SPLIT> DEVICE void fetch(const Job& job) const {
    __syncwarp();
    UNROLL for (int i = 0; i < TILES; ++i) fetch_tile<SPLIT>(job, i);
  }
};

// The tiles of a published panel that have a low half. Those of its top always do.
DEVICE u32 lows_of(const Job& job, const Task& task, int panel, u32 reach, bool has_lo) {
  return has_lo ? reach : reach & ~task.reach(job, panel + 1);
}

// Waits for tile i of a split V.
template <int LATER = TILES - 1> DEVICE void await_tile(int i) {
  if (i + LATER == TILES - 1) await_copies<LATER>(), __syncwarp();
  else if constexpr (LATER > 0) await_tile<LATER - 1>(i);
}

// The last four warps copy T. `index` is its `panel_index`.
DEVICE bool fetches_t() { return warp_id() >= WARPS - 4; }
template <bool SPLIT> DEVICE void fetch_t(const Job& job, u32 index, int side) {
  const int at = 32 * (warp_id() - (WARPS - 4)) + lane_id();
  auto from = reinterpret_cast<const uint4*>(t_of<SPLIT>(job, index)) + at;
  auto to = reinterpret_cast<uint4*>(shared().t + side) + at;
  copy_async(to, from), copy_async(to + 128, from + 128);
}

// Once all warps are done with a side, the last three have a panel copied there: T, and V above and below the shift.
constexpr int FETCHERS = 3;
DEVICE void fetch_in_bulk(const Job& job, const Task& task, int panel, int side, bool with_t) {
  const int role = WARPS - 1 - warp_id();
  order_loads();
  if (role >= FETCHERS) return pass_at(SIDE_BARRIER + side, WARPS);
  auto copy = [&](void* to, const void* from, int bytes) {
    meet_at(SIDE_BARRIER + side, WARPS);
    if (bytes) shared().landed[side].fetch(to, from, bytes);
    shared().landed[side].arrive_after(bytes);
  };
  const StoredSquare* t = t_of<false>(job, panel_index(job, task.matrix, task.member, panel));
  if (role == 2) return copy(shared().t + side, t, with_t * sizeof(StoredSquare));
  const int first = max(2 * panel - task.top, role ? task.shift : 0);
  const int end = min(job.tiles - task.top, role ? SPAN : task.shift);
  copy(shared().v[side][0] + (first + (role ? 0 : SPAN) - task.shift),
       job.v_hi + (v_index(job, task.matrix, panel) + task.top + first), max(end - first, 0) * sizeof(StoredTile));
}

// A task numbers its bulk fetches from zero, and they take turns on the two sides.
DEVICE void expect_fetches() {
  if (BULK && warp_id() == WARPS - 2 && lane_id() == 0)
    UNROLL for (int side = 0; side < 2; ++side) shared().landed[side].expect(FETCHERS);
}

DEVICE void await_fetch(u32 number) { shared().landed[number & 1].await(number >> 1); }
""",
    'form_q.cu': r"""// Forms Q from the V and T that `factor` left: each task applies the panels, last first, to 32 columns of I.
#include "columns.cuh"
#include "reflect.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) form_q(const Job job) {
  constexpr float ONE = 1 << (NORM_EXPONENT - 1);
  const Task task = first_task(job, true);  // late blocks take longest, and none waits for another
  Team team(job, task);
  if (leading_norm(job, task.matrix, job.blocks) >= INFINITE)
    return fill_columns(job, task, not_a_number());

  Block c = {};
  UNROLL for (int q = 0; q < 4; ++q)
    UNROLL for (int r = 0; r < 4; ++r)
      if (task.in_diagonal_warp() && 16 * warp_id() + tile_row(r) == tile_column(q)) c[0].x[q][r] = ONE;

  const int last = job.members - 1;  // the one member that took part in every panel
  int side = 0;
  ROLLED for (int base = min(task.block, job.panels - 1); base >= 0; base -= 32) {
    const int panel = max(base - lane_id(), 0);  // lane i looks at the i-th panel from here
    const u32 status = job.status[panel_index(job, task.matrix, last, panel)], reach = task.reach(job, panel);
    u32 todo = __ballot_sync(ALL_LANES, lane_id() <= base && status & LIVE);
    Reflectors next;
    Source source;
    auto choose_next = [&] {
      const int i = __ffs(todo) - 1;
      next = {base - i, side ^= 1, from_lane(reach, i)};
      const u32 lows = lows_of(job, task, next.panel, next.reach, from_lane(status, i) & HAS_LO);
      source = Source::of(job, task, v_index(job, task.matrix, next.panel), next.reach, lows);
      if (fetches_t()) fetch_t<true>(job, panel_index(job, task.matrix, last, next.panel), side);
    };
    if (todo) choose_next(), source.fetch<true>(job);
    ROLLED while (todo) {
      todo &= todo - 1;
      reflect<true, true>(c, Reflectors(next), team, Whole{}, [&](int i) {
        if (!todo) return;
        if (i == 0) choose_next();
        __syncwarp(), source.fetch_tile<true>(job, i);
      });
    }
  }
  store_columns(job, task, [&](int i) {
    UNROLL for (int k = 0; k < 16; ++k) c[i].x[k / 4][k % 4] /= ONE;
    return c[i];
  });
}
""",
    'gram.cuh': r"""// The serial part of a panel P, on 32 x 32 data.
//
// R is the Cholesky factor of P^T P, with the signs that Householder would choose. Y is P with R taken from its top,
// and that top has the LU factors L U. The reflectors are then the part of P U^-1 below the diagonal, and together
// they make up Q^T = I + Y M Y^T, where M = (L U)^-1 R^-T.
//
// Four warps do Cholesky, four columns a step, and four follow them with LU. Lane c of the w-th holds rows w, w + 4, ...
// of column c. Every thread factors the 4 x 4 pivot block for itself, so a step needs just one barrier. The next step
// waits only for its own rows, and the others are brought up to date a step late, while the pivots are on their way.
// Each step moves the rows up by one register: the loop stays rolled, and yet indexes no register at run time.
//
// Both work in place. From its own step on, a lane holds a column of UNIT R^-T in Cholesky, and of UNIT M in LU.
// UNIT is so large that what the lane held before is lost in rounding.
//
// Past the end of a pass the numbers are junk, and may overflow. So nothing flows from a column to an earlier column
// of R or of U^-1, not even times zero.
#pragma once
#include "task.cuh"

// Columns [first, width) of the panel are still to do, and the others act as columns of I. Rounding errors grow
// with the square of |D U^-1 e_j|, where D holds the columns' norms. That is column j's growth.
struct Pass {
  int first, width;
  DEVICE bool covers(int column) const { return column >= first && column < width; }
  DEVICE bool is_whole() const { return width - first == PANEL; }
};

constexpr float UNIT = 0x1p70f;
constexpr float LOST = 0x1p-14f;  // the share of a squared norm that is too little to go on with
constexpr int OWN = CREW, NEXT = OWN + 1;  // after a step's four columns: this lane's, and that of its next row

// Where a column lies on the board at a step. The step's own four come first.
DEVICE int place_of(int column, int step) { return (column - CREW * step) & (PANEL - 1); }

// Where an entry of a pivot block's upper triangle lies among the ten.
DEVICE constexpr int packed(int row, int column) { return column * (column + 1) / 2 + row; }

// Each of ten lanes stores one entry. The barrier would wait much longer for one lane that stored them all.
DEVICE void store_packed(float* to, const float (&x)[10], int warp) {
  const int lane = lane_id();
  float pairs[5];
  UNROLL for (int k = 0; k < 5; ++k) pairs[k] = either(lane & 1, x[2 * k + 1], x[2 * k]);
  const float early = either(lane & 4, either(lane & 2, pairs[3], pairs[2]), either(lane & 2, pairs[1], pairs[0]));
  if (32 * warp + lane < 10) to[lane] = either(lane & 8, pairs[4], early);
}

DEVICE float pick(const float (&x)[CREW], int i) { return i & 2 ? (i & 1 ? x[3] : x[2]) : i & 1 ? x[1] : x[0]; }

DEVICE float less_product(float x, const float* row, const float (&column)[CREW]) {
  float four[CREW];
  load_floats(four, row);
  UNROLL for (int t = 0; t < CREW; ++t) x = fmaf(-four[t], column[t], x);
  return x;
}

// Turns a warp's rows so that the pass's first step comes first. What it does not cover becomes `unit` times I.
DEVICE void begin_part(float (&x)[STEPS], const Pass& pass, int warp, float unit) {
  UNROLL for (int k = 0; k < STEPS; ++k) {
    const int row = CREW * k + warp;
    if (!pass.covers(lane_id()) || (unit != 0.f && !pass.covers(row))) x[k] = row == lane_id() ? unit : 0.f;
  }
  ROLLED for (int step = 0; step < pass.first >> 2; ++step) shift_in(x, 0.f);
}

// Leaves R in the upper half of `own.r`, without its signs and still boosted. It may be `followed` by LU.
// If it is WARY and a column before `vital` is LOST, it gives up, and tells LU by a negative pivot.
template <bool WARY> OUT_OF_LINE void cholesky(Pass pass, bool followed, int vital) {
  hold_ids();
  Board& board = shared().board;
  const int warp = warp_id(), lane = lane_id(), first = pass.first >> 2;
  int past = lane - CREW * first;
  Board::Step* posted = board.steps + first;
  float g[STEPS], r[NEXT + 1][CREW] = {};
  UNROLL for (int k = 0; k < STEPS; ++k) g[k] = shared().total[CREW * k + warp][lane];
  const float square = shared().total[lane][lane], least = LOST * square;
  if (!pass.is_whole()) begin_part(g, pass, warp, 1.f);
  posted->gram[past & (PANEL - 1)][warp] = g[0], posted->r_before[lane][warp] = 0.f;
  if (lane < CREW) board.units[lane][warp] = lane == warp ? UNIT : 0.f;
  if (warp == 0) board.squares[lane & 3][lane >> 2] = square;
  const bool watched = lane >= pass.first && lane < vital;
  float spare = square - least;
  bool lost = false;
  ROLLED for (int step = first; CREW * step < pass.width && !lost; ++step) {
    const float before[CREW] = {r[OWN][0], r[OWN][1], r[OWN][2], r[OWN][3]};
    const float* own = u32(past) < CREW ? board.units[past] : posted->gram[past & (PANEL - 1)];
    sync_warps<CREW>();
    UNROLL for (int c = 0; c < CREW; ++c) load_floats(r[c], posted->gram[c]);
    const float inverse = pick(before, lane) * (1 / UNIT);  // of its pivot, in a lane whose step was the last
    UNROLL for (int t = 0; t < CREW; ++t) spare = fmaf(-before[t], before[t], spare);
    if (past < 0) spare = past < -CREW ? 0.f : 1.f - inverse * inverse * least;
    lost = WARY && __any_sync(ALL_LANES, watched && !(spare >= 0.f));
    load_floats(r[OWN], own), load_floats(r[NEXT], posted->gram[CREW + warp]);
    UNROLL for (int k = 1; k < STEPS; ++k)
      g[k - 1] = k < STEPS - 1 ? less_product(g[k], posted->r_before[CREW * k + warp], before) : g[k];
    float pivots[12] = {};
    UNROLL for (int t = 0; t < CREW; ++t) {
      const float root = reciprocal_root(r[t][t]);
      UNROLL for (int c = t; c <= NEXT; ++c) {
        r[c][t] *= root;
        if (c < CREW) pivots[packed(t, c)] = lost && c == 0 ? -1.f : r[c][t];
        UNROLL for (int i = t + 1; i < CREW && i <= c; ++i) r[c][i] = fmaf(-r[i][t], r[c][t], r[c][i]);
      }
      g[0] = fmaf(-r[NEXT][t], r[OWN][t], g[0]);
    }
    ++posted, past -= CREW;
    posted->gram[past & (PANEL - 1)][warp] = g[0];
    store_shared_if(warp == CREW - 1, posted->r_before[past & (PANEL - 1)], r[OWN]);
    UNROLL for (int k = 0; k < 3; ++k)
      store_shared_if(warp + CREW * lane == k, posted->pivots_before + 4 * k, pivots + 4 * k);
    if (SERIAL_WARPS > CREW && followed) pass_at(STEP_BARRIER + step, SERIAL_WARPS);
  }
  sync_warps<CREW>();
  const u32 rows = (ALL_LANES << pass.first & ALL_LANES >> (PANEL - 1 - min(lane, pass.width - 1))) >> warp;
  UNROLL for (int step = 0; step < STEPS; ++step) {
    const Board::Step& after = board.steps[step + 1];
    const float* in_block = after.pivots_before + packed(0, lane & 3);
    g[step] = (lane >> 2 == step ? in_block : after.r_before[place_of(lane, step + 1)])[warp];
  }
  UNROLL for (int step = 0; step < STEPS; ++step)
    if (rows >> CREW * step & 1) shared().own.r[CREW * step + warp][lane] = g[step];
  if (warp + lane == 0) board.lost = lost;
}

constexpr float KERNEL_SCALE = T_SCALE * V_SCALE * V_SCALE;  // -M^T times this is like T, with Y for V_SCALE V

// Row 4 k + w of -KERNEL_SCALE M, at this lane's column.
DEVICE float& kernel_entry(int k, int w) { return shared().board.steps[k].kernel[w][lane_id()]; }

// Gauss-Jordan on the top of Y, with R^-T beside it. Rows that are done leave their registers to rows of U^-1, which
// take the same column operations. A step's own columns go to `columns`, from where `invert_upper` will finish them.
// Returns the square of the strain: that is the norm of a warp's part of a column of M, were P's columns of length 1.
template <bool WARY> OUT_OF_LINE float lower_upper(Pass pass) {
  hold_ids();
  const int warp = warp_id() % CREW, lane = lane_id();
  int step = pass.first >> 2, past = lane - CREW * step;
  Board::Step* posted = shared().board.steps + step;
  auto* columns = shared().columns[step] + warp;
  float b[STEPS], x[CREW] = {};
  UNROLL for (int k = 0; k < STEPS; ++k) b[k] = shared().own.top[CREW * k + warp][lane];
  if (!pass.is_whole()) begin_part(b, pass, warp, 0.f);
  posted->top[past & (PANEL - 1)][warp] = b[0];
  if (lane < CREW * (STEPS - 1)) (*columns)[lane >> 2][lane & 3] = 0.f;
  bool lost = false;
  ROLLED for (; CREW * step < pass.width && !lost; ++step) {
    float pivots[12], r[CREW], next[CREW], u[OWN + 1][CREW], block[10];
    __syncwarp();
    UNROLL for (int k = 1; k < STEPS; ++k) b[k - 1] = k < STEPS - 1 ? less_product(b[k], (*columns)[k], x) : b[k];
    columns += CREW;
    UNROLL for (int k = 0; k < STEPS - 1; ++k)
      if (u32(past) < CREW) (*columns)[k][lane & 3] = b[k];
    if (SERIAL_WARPS > CREW) meet_at(STEP_BARRIER + step, SERIAL_WARPS);
    else sync_warps<CREW>();
    UNROLL for (int c = 0; c < CREW; ++c) load_floats(u[c], posted->top[c]);
    load_floats(pivots, posted[1].pivots_before);
    lost = WARY && __any_sync(ALL_LANES, pivots[0] < 0.f);
    load_floats(u[OWN], posted->top[past & (PANEL - 1)]), load_floats(r, posted[1].r_before[place_of(past, 1)]);
    load_floats(next, (*columns)[0]);
    ++posted, past -= CREW;
    UNROLL for (int t = 0; t < CREW; ++t) {
      const float sign = copysignf(1.f, u[t][t]), size = reciprocal(fabsf(u[t][t]) + pivots[packed(t, t)]);
      block[packed(t, t)] = sign * size;
      UNROLL for (int c = t + 1; c <= OWN; ++c) {
        u[c][t] = fmaf(sign, u[c][t], c == OWN ? r[t] : pivots[packed(t, c)]) * size;
        if (c < OWN) block[packed(t, c)] = u[c][t];
        UNROLL for (int i = t + 1; i < CREW; ++i) u[c][i] = fmaf(-u[t][i], u[c][t], u[c][i]);
      }
      x[t] = u[OWN][t];
    }
    UNROLL for (int t = CREW - 1; t >= 0; --t) {
      UNROLL for (int i = CREW - 1; i > t; --i) x[t] = fmaf(-u[i][t], x[i], x[t]);
      b[0] = fmaf(-next[t], x[t], b[0]);
    }
    store_packed(posted->upper_before, block, warp);
    posted->top[past & (PANEL - 1)][warp] = b[0];
    b[STEPS - 1] = -pick(x, warp);
  }
  if (lost) return not_a_number();
  __syncwarp();
  float squares[STEPS], sum = 0.f;
  load_floats(squares, shared().board.squares[warp]);
  UNROLL for (int k = 0; k < STEPS; ++k) {
    if (k && k < STEPS - 1) b[k] = less_product(b[k], (*columns)[k], x);
    b[k] *= -KERNEL_SCALE / UNIT, sum = fmaf(b[k] * squares[k], b[k], sum);
  }
  sum *= shared().total[lane][lane] / KERNEL_SCALE / KERNEL_SCALE;
  UNROLL for (int k = 0; k < STEPS; ++k) kernel_entry(k, warp) = b[k];
  return sum;
}

// The entry of U^-1 on the diagonal, in the column of this lane's number. R's has the other sign.
DEVICE float own_inverse() {
  return shared().board.steps[(lane_id() >> 2) + 1].upper_before[packed(lane_id() & 3, lane_id() & 3)];
}

// Bit i says whether row i of R is negative.
DEVICE u32 negated_rows() { return __ballot_sync(ALL_LANES, own_inverse() > 0.f); }

// Four warps leave V_SCALE U^-T in `y`, the signs of R's rows in `negated`, and each column's growth beside `total`.
OUT_OF_LINE void invert_upper() {
  hold_ids();
  const int warp = warp_id() % CREW, lane = lane_id(), step = lane >> 2, place = lane & 3;
  if (__all_sync(ALL_LANES, shared().board.lost))
    return void(shared().total[lane][PANEL + warp] = not_a_number());
  const float inverse = V_SCALE * own_inverse();
  float block[12], mix[CREW], b[STEPS], squares[STEPS], growth = 0.f;
  load_floats(block, shared().board.steps[step + 1].upper_before), load_floats(squares, shared().board.squares[warp]);
  UNROLL for (int t = CREW - 1; t >= 0; --t) {
    mix[t] = t == place ? inverse : 0.f;
    UNROLL for (int i = CREW - 1; i > t; --i) subtract_if(i <= place, mix[t], block[packed(t, i)], mix[i]);
  }
  const auto* rows = shared().columns[step + 1][warp];
  UNROLL for (int k = 0; k < STEPS; ++k) {
    const float entry = k < STEPS - 1 ? -less_product(0.f, rows[min(k - step, -1) + STEPS - 1], mix) : 0.f;
    b[k] = k < step ? entry : k == step ? pick(mix, warp) : 0.f;
    growth = fmaf(b[k] * b[k], squares[k], growth);
  }
  const u32 negated = __ballot_sync(ALL_LANES, inverse > 0.f);
  if (warp + lane == 0) shared().negated = negated;
  shared().total[lane][PANEL + warp] = growth / (V_SCALE * V_SCALE);
  const RowQuarter row(b);
  sync_warps<CREW>();
  row.store(shared().y, lane, warp);
}

// Those are warps that have nothing else to do, if there are any.
DEVICE bool inverts() { return WARPS < 3 * CREW ? warp_id() < CREW : u32(warp_id() - 2 * CREW) < CREW; }

// The first column that grows more than `allowed`. A pass ends there, but it covers at least one.
DEVICE int pass_end(const Pass& pass, float allowed) {
  const int lane = lane_id();
  float growth[CREW];
  load_floats(growth, shared().total[lane] + PANEL);
  const bool safe = lane < pass.width && (growth[0] + growth[1]) + (growth[2] + growth[3]) <= allowed;
  const u32 unsafe = __ballot_sync(ALL_LANES, lane > pass.first && !safe);
  return unsafe ? __ffs(unsafe) - 1 : PANEL;
}
""",
    'householder.cuh': r"""// Plain Householder QR in FP32 of a matrix of up to SIDE x SIDE, by a thread for each column. SIDE is 32 or 64.
#pragma once
#include "numbers.cuh"

constexpr float NOTHING = 0x1p-100f;  // a squared norm that is far under the rounding of its column

// Both zeros count as positive, because adding nothing may turn one into the other.
DEVICE float sign_of(float x) { return x < 0.f ? -1.f : 1.f; }

// The scalars of a reflector follow from its column's entry `alpha` on the diagonal, and the squared norm `below` that.
// The quickest form is I - weight u u^T, where u is the column with `head` on the diagonal.
struct alignas(16) Reflector {
  float head, weight;

  DEVICE static Reflector of(float alpha, float below) {
    const float square = below + fmaf(alpha, alpha, 0x1p-126f), norm = square * reciprocal_root(square);
    return {fmaf(sign_of(alpha), norm, alpha), below < NOTHING ? 0.f : reciprocal(fmaf(fabsf(alpha), norm, square))};
  }
};

// The same in LAPACK's form: R's entry, tau, and the factor that turns the column into v.
struct Finished {
  float beta, tau, scale;

  DEVICE Finished(float alpha, float below) {
    const bool idle = below < NOTHING;
    const float square = fmaf(alpha, alpha, below), root = refined_reciprocal_root(square);
    beta = idle ? alpha : -sign_of(alpha) * square * root;
    tau = idle ? 0.f : fmaf(fabsf(alpha), root, 1.f);
    scale = idle ? 0.f : refined_reciprocal(alpha - beta);
  }
};

template <int SIDE> struct Desk {
  float posted[SIDE];      // the column that makes this step's reflector
  float rows[SIDE][SIDE];  // those that have left the registers
  Reflector reflector;
};

// Leaves out the first entry.
template <int HEIGHT, int N, int SIDE> DEVICE float dot_below(const float (&a)[N], const float (&b)[SIDE]) {
  float sums[4] = {};
  UNROLL for (int i = 1; i < HEIGHT; ++i) sums[i & 3] = fmaf(a[i], b[i], sums[i & 3]);
  return (sums[1] + sums[2]) + (sums[3] + sums[0]);
}

// A column from the current row down. Each step moves it up by one register.
template <int SIDE> struct Column {
  Desk<SIDE>& desk;
  int number;
  float x[SIDE];
  float below, own_below;  // the squared norm under the current row, and under the diagonal

  // Every thread gets that of column j. All have read the post by then.
  DEVICE Reflector from_column(Reflector own, int j) {
    if (SIDE == 32) return __syncwarp(), Reflector{from_lane(own.head, j), from_lane(own.weight, j)};
    if (number == j) desk.reflector = own;
    __syncthreads();
    return desk.reflector;
  }

  // Every column gets ready to make reflector j, so that its norm need not wait for the post.
  template <int HEIGHT> DEVICE void offer(int j) {
    float v[HEIGHT];
    UNROLL for (int i = 0; i < HEIGHT; ++i) v[i] = x[i];
    if (number == j) store_floats(desk.posted, v);
    below = dot_below<HEIGHT>(x, x);
  }

  // Reflects with column j, whose entries all lie in the first HEIGHT registers.
  template <int HEIGHT> DEVICE void step(int j) {
    float v[HEIGHT];
    if (SIDE == 32) __syncwarp();
    else __syncthreads();
    load_floats(v, desk.posted);
    const float dot = dot_below<HEIGHT>(v, x), later = number > j;
    const Reflector reflector = from_column(Reflector::of(x[0], below), j);
    const float factor = fmaf(reflector.head, x[0] * later, dot * later) * -reflector.weight;
    if (number == j) own_below = below;
    desk.rows[j][number] = fmaf(reflector.head, factor, x[0]);
    UNROLL for (int i = 1; i < HEIGHT; ++i) x[i - 1] = fmaf(v[i], factor, x[i]);
    x[HEIGHT - 1] = 0.f;
    offer<HEIGHT>(j + 1);
  }

  // Takes the steps from j on. After each STAGE rows that a column sheds, it goes on in fewer registers.
  template <int HEIGHT, int STAGE> DEVICE void run(int j, int m, int steps) {
    ROLLED for (const int end = min(steps, m - HEIGHT + STAGE); j < end; ++j) step<HEIGHT>(j);
    if constexpr (HEIGHT > STAGE) run<HEIGHT - STAGE, STAGE>(j, m, steps);
  }

  // Factors the m x n matrix that the threads hold in `x`, with zeros around it. No square may overflow.
  // Leaves H in `rows`, but for the scale of the part below the diagonal.
  template <int STAGE> DEVICE Finished reflect_all(int m, int n) {
    const int steps = min(m, n);
    offer<SIDE>(0);
    run<SIDE, STAGE>(0, m, steps);
    if (steps < m)
      UNROLL for (int i = 0; i < SIDE; ++i)
        if (steps + i < m) desk.rows[steps + i][number] = x[i];
    const Finished finished(desk.rows[number][number], own_below);
    desk.rows[number][number] = finished.beta;
    return finished;
  }

  // The same at any scale. The rows of H lie `pitch` apart.
  DEVICE void factor(int m, int n, float* h, i64 pitch, float* tau) {
    const int steps = min(m, n), height = number < n ? m : 0;
    u32 largest = 0;  // as bits, among which NaN sorts highest
    UNROLL for (int i = 0; i < SIDE; ++i) largest = max(largest, __float_as_uint(fabsf(x[i])));
    const int exponent = min(30 - exponent_of(__uint_as_float(largest)), 126);  // no square overflows or underflows
    const bool finite = largest < 0x7f800000u;
    const bool all = SIDE == 32 ? __all_sync(ALL_LANES, finite) : __syncthreads_and(finite);
    const float scale = all ? power_of_two(exponent) : not_a_number();
    UNROLL for (int i = 0; i < SIDE; ++i) x[i] *= scale;

    const Finished finished = reflect_all<8>(m, n);
    const float undo = power_of_two(-exponent);
    if (number < steps) tau[number] = finished.tau;
    h += number;
    UNROLL for (int i = 0; i < SIDE; ++i) x[i] = desk.rows[i][number] * (i > number ? finished.scale : undo);
    UNROLL for (int i = 0; i < SIDE; ++i, h = settled(h + pitch))
      if (i < height) *h = x[i];
  }
};
""",
    'panel.cuh': r"""// Factors a task's own columns, from the diagonal down, in passes over their Gram matrix.
//
// A well-conditioned panel takes one pass. If it is even sound, it is published as in basis.cuh, and otherwise as V
// and T. In an ill-conditioned panel the pass ends early, its reflectors are applied to the other columns, and the
// next pass goes on from there. A pass of one column is plain Householder, so every pass advances. Finished rows move
// out to `own.r`, and finished columns hold V_SCALE V.
#pragma once
#include "boost.cuh"
#include "columns.cuh"
#include "draft.cuh"
#include "gram.cuh"
#include "reflect.cuh"
#include "reflectors.cuh"
#include "separate.cuh"

// After a barrier, the last warp publishes what all have stored.
DEVICE void set_status(const Job& job, const Task& task, u32 bits) {
  if (warp_id() == WARPS - 1 && lane_id() == 0)
    set_bits_release(job.status + panel_index(job, task.matrix, task.member, task.block), bits);
}

// Which draft the pass offers, if any.
DEVICE int draft_of(const Pass& pass) {
  const int rounds = from_lane(shared().rounds, 0);
  return DRAFTS && pass.is_whole() && rounds < MOST_DRAFTS ? rounds : NO_DRAFT;
}

// Leaves P^T P in `total`, and the top of P in `own.top`. The clerk has time here to take a ticket.
template <bool SPLIT>
DEVICE void gram_matrix(const Block& c, const Job& job, const Task& task, u32 reach, Team& team, const Pass& pass) {
  const bool takes_ticket = STAYS && is_clerk() && __all_sync(ALL_LANES, shared().care.lacks_ticket);
  const u32 ticket = takes_ticket ? take_ticket(job) : 0;
  if (task.in_diagonal_warp()) {
    const Tile seen = rounded<SPLIT>(c[0]);
    UNROLL for (int r = 0; r < 4; ++r)
      *reinterpret_cast<float4*>(shared().own.top[16 * warp_id() + tile_row(r)] + tile_column(0)) = row_of(seen, r);
  }
  store_partial<SPLIT>(reach, [&](int i, bool again, TileHalves& a, TileHalves& b) {
    a = b = to_halves<SPLIT>(c[i]);
    if (STORED_AHEAD<SPLIT> && has_basis(job, pass) && !again) store_basis<SPLIT>(job, task, i, a);
  });
  if (const int draft = draft_of(pass); draft != NO_DRAFT) post_mark(job, task, draft, AWAITED);
  __syncthreads();
  if (takes_ticket && lane_id() == 0) shared().care.lacks_ticket = false;
  if (takes_ticket) announce(job, ticket);
  if (warp_id() < CREW) {
    Share x;
    sum_partials(x);
    team.sum(x, task.block);
    store_total(x);
  }
  team.spread<PANEL>(shared().own.top, task.block);
  __syncthreads();
}

// A pass's errors are relative to what is left of the columns, so the less is left, the more they may grow.
// Separating hides how little that is, so a panel keeps the most that it was allowed. One warp works it out.
constexpr float LEAST_GROWTH = 3.f, MOST_GROWTH = 1000.f;
DEVICE void allow_growth(const Pass& pass) {
  const int lane = lane_id();
  Care& care = shared().care;
  const float restore = restoring_factor();
  const float left = pass.covers(lane) ? shared().total[lane][lane] * restore * restore : 0.f;
  const float most = __uint_as_float(__reduce_max_sync(ALL_LANES, __float_as_uint(left)));
  const float shrunk = power_of_two(NORM_EXPONENT - 1) * reciprocal_root(fmaxf(most, 1.f));
  const float allowed = fminf(fmaxf(care.growth, LEAST_GROWTH) * fmaxf(shrunk, 1.f), MOST_GROWTH);
  if (lane == 0) care.pass_growth = fmaxf(care.pass_growth, allowed);
  __syncwarp();
}

// Returns the square of this thread's strain. A thread block with few warps gives them both jobs.
template <bool WARY> DEVICE float solve(const Pass& pass) {
  if (warp_id() < CREW) cholesky<WARY>(pass, true, WARY && may_separate(pass) ? pass.width - FEW_COLUMNS : 0);
  return u32(warp_id() - (SERIAL_WARPS - CREW)) < CREW ? lower_upper<WARY>(pass) : 0.f;
}

// Returns whether the panel is sound.
DEVICE bool factor_gram(const Job& job, const Task& task, const Pass& pass) {
  // Looking out for a lost column saves time on a panel that must be separated, and costs some on any other.
  const float strain = __all_sync(ALL_LANES, shared().care.wary) ? solve<true>(pass) : solve<false>(pass);
  forget_addresses();
  const float allowed = allowed_strain(job, task);
  const bool fits = DRAFTS || shared().total[lane_id()][lane_id()] >= least_square(job, task);  // see boost_columns
  const bool is_tame = __all_sync(ALL_LANES, __syncthreads_and(fits && strain <= allowed * allowed));
  return is_tame && has_basis(job, pass) && has_sound_taus(job);
}

// Stores what the other tasks still lack of a sound panel, and its tau.
DEVICE void publish_basis(const Job& job, const Task& task, int draft) {
  if (warp_id() >= SERIAL_WARPS) return;
  const u32 negated = negated_rows();
  if (warp_id() < CREW) {
    const Piece piece = top_piece(negated);
    if (draft != NO_DRAFT) post_answer(job, task, draft, piece);
    const u32 index = v_index(job, task.matrix, task.block) + 2 * task.block;
    if (task.has_diagonal()) store_top_piece(piece, warp_id(), job.v_hi + index, job.v_lo + index);
  }
  if (warp_id() >= SERIAL_WARPS - CREW) {
    const RowQuarter piece = kernel_piece<false>();
    if (draft != NO_DRAFT) post_answer(job, task, draft, piece);
    const u32 index = panel_index(job, task.matrix, task.member, task.block);
    piece.store(*t_of<true>(job, index), lane_id(), warp_id() % CREW);
    kernel_piece<true>(own_amends(negated)).store(*t_of<false>(job, index), lane_id(), warp_id() % CREW);
  }
  if (warp_id() == 0) store_tau(job, task, refined_reciprocal(inverse_tau()));
}

// Sums the Gram matrix until no column is faint. The panel is then offered as a draft, if it can be.
template <bool SPLIT> DEVICE void begin_pass(Block& c, const Job& job, Task& task, Team& team, const Pass& pass) {
  Boosted boosted;
  u32 reach;
  ROLLED do {
    task.forget();
    reach = task.reach(job, task.block);
    gram_matrix<SPLIT>(c, job, task, reach, team, pass);
    boosted = boost_columns(c, job, task, reach, pass);
  } while (boosted == Boosted::SUM_AGAIN);
  if (STORED_AHEAD<SPLIT> && boosted == Boosted::ENTERED && has_basis(job, pass))
    store_basis<SPLIT>(c, job, task, reach);
  if (const int draft = draft_of(pass); draft != NO_DRAFT)
    set_status(job, task, HAS_DRAFT << draft | (SPLIT ? HAS_LO : 0));
}

// Publishes Y and M. V is made only for H.
template <bool SPLIT> DEVICE void end_sound_panel(Block& c, const Job& job, const Task& task) {
  if (!STORED_AHEAD<SPLIT>) store_basis<SPLIT>(c, job, task, task.reach(job, task.block + 1));
  publish_basis(job, task, draft_of({0, PANEL}));
  if (inverts()) invert_upper();
  __syncthreads();
  forget_addresses();
  set_status(job, task, READY | LIVE | STORED_V<SPLIT>);
  if (warp_id() < CREW) finish_rows(0, shared().negated), sync_warps<CREW>();
  combine_columns<SPLIT>(c, task.reach(job, task.block), ALL_LANES);
}

// Makes V and T for as many columns as the growth allows, or else separates them. Returns whether the panel is done.
template <bool SPLIT>
DEVICE bool end_pass(Block& c, const Job& job, const Task& task, Team& team, Pass& pass, bool sound) {
  const int draft = draft_of(pass);
  if (draft != NO_DRAFT && !sound) post_mark(job, task, draft, REFUSED);
  if (inverts()) invert_upper();
  if (warp_id() == SERIAL_WARPS - 1) allow_growth(pass);
  __syncthreads();
  forget_addresses();
  const int end = pass_end(pass, shared().care.pass_growth);
  if (draft != NO_DRAFT && sound) {
    if (end < PANEL) post_mark(job, task, draft, REFUSED);
    else if (warp_id() < CREW) post_answer(job, task, draft, top_piece(negated_rows()));
    else if (warp_id() < SERIAL_WARPS) post_answer(job, task, draft, kernel_piece<false>());
    __syncthreads();
  }
  if (falls_short(pass, end)) return separate(c, job, task, pass), false;
  const u32 reach = task.reach(job, task.block);
  combine_columns<SPLIT>(c, reach, ALL_LANES >> (PANEL - end) & ALL_LANES << pass.first);
  forget_addresses();
  store_v<SPLIT>(c, job, task, reach, end, end == pass.width);
  __syncthreads();
  forget_addresses();
  if (warp_id() < CREW) finish_pass<SPLIT>(job, task, team, pass, end);
  else if (EAGER && end == pass.width) set_status(job, task, STORED_V<SPLIT>);
  if (end == PANEL || PANEL * task.block + end == job.n) {
    if (EAGER) __syncthreads();  // stores would delay T
    return true;
  }
  __syncthreads();
  forget_addresses();
  const int last = is_triangular(pass) ? pass.width : end;
  reflect<SPLIT>(c, {task.block, 0, reach}, team, Part{pass.first, end});
  if (task.in_diagonal_warp()) retire_rows(c[0], pass.first, last, end);
  pass.first = last;
  if (STAYS && last == pass.width) __syncthreads();
  return last == pass.width;
}

// In a thread block that STAYS, this takes the next ticket, and leaves `v` free for that task's columns.
template <bool SPLIT> DEVICE void factor_panel(Block& c, const Job& job, Task& task, Team& team) {
  Pass pass = {0, min(PANEL, min(job.m, job.n) - PANEL * task.block)};
  ROLLED for (bool done = false; !done;) {
    begin_pass<SPLIT>(c, job, task, team, pass);
    task.forget();
    const bool sound = factor_gram(job, task, pass);
    forget_addresses();
    if ((done = sound && !job.needs_v)) end_sound_panel<SPLIT>(c, job, task);
    else if ((done = end_pass<SPLIT>(c, job, task, team, pass, sound))) {
      forget_addresses();
      const u32 reach = task.reach(job, task.block);
      UNROLL for (int i = 0; i < TILES; ++i)
        if (reach >> i & 1) c[i] = rounded<SPLIT>(c[i]);  // T belongs to V as it was rounded
    }
  }
  if (from_lane(shared().rounds, 0)) undo_separation(pass.width);
}
""",
    'reflect.cuh': r"""// Applies a panel's reflectors to a task's columns C, in compact WY form: C -= V T^T (V^T C).
#pragma once
#include "fetch.cuh"
#include "team.cuh"

// A panel in shared memory. T is in t[side]. So is V in v[side], unless it is split and fills both sides.
struct Reflectors {
  int panel, side;
  u32 reach;
};

// A pass leaves out the reflectors before `first`, and leaves the columns before `end` alone.
struct Part { int first, end; };
struct Whole {};
struct Nothing { DEVICE void operator()(int = 0) const {} };

template <bool SPLIT, bool TRANSPOSE> DEVICE TileHalves load_v(const uint4* rows, int i) {
  TileHalves tile = {};
  load_tile<TRANSPOSE>(tile.hi, rows + TILE_STEP * i);
  if (SPLIT) load_tile<TRANSPOSE>(tile.lo, rows + TILE_STEP * i + SIDE_STEP);
  return tile;
}

// This warp's part of W = V^T C.
template <bool SPLIT> DEVICE void project(const Block& c, const uint4* rows, u32 reach) {
  store_partial<SPLIT>(reach, [&](int i, bool again, TileHalves& a, TileHalves& b) {
    if (SPLIT && !again) await_tile(i);
    a = load_v<SPLIT, false>(rows, i), b = to_halves<SPLIT>(c[i]);
  });
  if (SPLIT) await_copies<0>();
}

DEVICE void keep(Share&, Whole) {}
DEVICE void keep(Share& w, Part part) {
  UNROLL for (int i = 0; i < 8; ++i)
    if (tile_column(i / 2) < part.first || share_column(i % 2) < part.end) w[i] = 0.f;
}

// A crew warp's eight columns of x become those of M scale x, or of M^T scale x. They are few, so they are always split.
template <bool TRANSPOSE> DEVICE void multiply(const StoredSquare& m, Share& x, float scale) {
  const SquareRows rows[2] = {load_rows<true, TRANSPOSE>(m, 0), load_rows<true, TRANSPOSE>(m, 1)};
  u32 hi[4][1], lo[4][1];
  UNROLL for (int h = 0; h < 4; ++h) {
    to_halves<true>(scale * x[2 * h], scale * x[2 * h + 1], *hi[h], *lo[h]);
    *hi[h] = transpose_block(*hi[h]), *lo[h] = transpose_block(*lo[h]);
  }
  float4 large[2][1] = {}, small[2][1] = {};
  add_products<LO>(small, rows, hi), add_products<HI>(large, rows, hi), add_products<HI>(small, rows, lo);
  UNROLL for (int p = 0; p < 2; ++p) {
    x[4 * p] = large[p]->x + small[p]->x, x[4 * p + 1] = large[p]->y + small[p]->y;
    x[4 * p + 2] = large[p]->z + small[p]->z, x[4 * p + 3] = large[p]->w + small[p]->w;
  }
}

template <bool SPLIT> DEVICE void store_y(const Share& x, float scale) {
  UNROLL for (int h = 0; h < 4; ++h) {
    const int at = StoredSquare::block(h, warp_id()) + lane_id();
    u32 hi, lo;
    to_halves<SPLIT>(scale * x[2 * h], scale * x[2 * h + 1], hi, lo);
    shared().y.hi[at] = hi;
    if (SPLIT) shared().y.lo[at] = lo;
  }
}

// C += V Z, where Z is in `y`. Calls refill(i) once tile i of V is free.
template <bool SPLIT, class Refill>
DEVICE void update(Block& c, const uint4* rows, u32 reach, Refill refill) {
  constexpr int AT_ONCE = HALVES_AT_ONCE<SPLIT>;
  constexpr float scale = 1 / Z_SCALE;
  UNROLL for (int first = 0; first < 2; first += AT_ONCE) {
    SquareRows y[AT_ONCE];
    UNROLL for (int p = 0; p < AT_ONCE; ++p) y[p] = load_rows<SPLIT, true>(shared().y, first + p);
    UNROLL for (int i = 0; i < TILES; ++i) {
      if (reach >> i & 1) {
        TileHalves b = load_v<SPLIT, true>(rows, i);
        float4 d[AT_ONCE][2] = {};
        if (SPLIT) add_products<LO>(d, y, b.hi), add_products<HI>(d, y, b.lo);
        UNROLL for (int k = 0; k < 2 * AT_ONCE && !SPLIT; ++k) d[k / 2][k % 2] = quarter(c[i], first + k / 2, k % 2);
        add_products<HI>(d, y, b.hi);
        UNROLL for (int k = 0; k < 2 * AT_ONCE; ++k) {
          float4 x = quarter(c[i], first + k / 2, k % 2), e = d[k / 2][k % 2];
          x.x += e.x * scale, x.y += e.y * scale, x.z += e.z * scale, x.w += e.w * scale;
          set_quarter(c[i], first + k / 2, k % 2, SPLIT ? x : e);
        }
      }
      if (first + AT_ONCE == 2) refill(i);
    }
  }
}

constexpr float QUIET = V_SCALE;  // rounding noise has smaller products with the reflectors

// Leaves in `y` the Z that multiplies by the panel's Q^T, or by its Q to go BACKWARD. Going forward, members leave as
// the panels pass them. All warps call meanwhile() before the crew sums W. If T is `late`, four of them must then bring
// it and meet the crew. Returns whether W is quiet: zero if the columns are split, and otherwise all but zero.
template <bool SPLIT, bool BACKWARD, class Extent, class Meanwhile = Nothing>
DEVICE bool find_z(
    const Block& c, const uint4* rows, const Reflectors& v, Team& team, Extent extent, Meanwhile meanwhile = {},
    bool late = false) {
  project<SPLIT>(c, rows, v.reach);
  __syncthreads();
  meanwhile();
  bool quiet = true;
  if (warp_id() < CREW) {
    Share w;
    sum_partials(w);
    team.sum(w, BACKWARD ? 0 : v.panel);
    keep(w, extent);
    if (late) sync_warps<2 * CREW>();
    UNROLL for (int i = 0; i < 8; ++i) quiet &= fabsf(w[i]) <= (SPLIT ? 0.f : QUIET);
    multiply<!BACKWARD>(shared().t[v.side], w, 1 / V_SCALE);
    store_y<SPLIT>(w, -(SPLIT ? Z_SCALE : 1.f) / (T_SCALE * V_SCALE));
  }
  return __all_sync(ALL_LANES, __syncthreads_and(quiet));
}

template <bool SPLIT> DEVICE const uint4* rows_of(const Reflectors& v) {
  if (SPLIT) forget_addresses();
  return pinned(own_rows(SPLIT ? 0 : v.side));
}

template <bool SPLIT, bool BACKWARD = false, class Extent = Whole, class Refill = Nothing>
DEVICE void reflect(Block& c, const Reflectors& v, Team& team, Extent extent = {}, Refill refill = {}) {
  const uint4* rows = rows_of<SPLIT>(v);
  const bool quiet = find_z<SPLIT, BACKWARD>(c, rows, v, team, extent);
  update<SPLIT>(c, rows, SPLIT && quiet ? 0 : v.reach, refill);
}
""",
    'reflectors.cuh': r"""// Turns a pass's columns into reflectors V, and makes their T, once gram.cuh has left R and U^-1.
#pragma once
#include "boost.cuh"
#include "team.cuh"
#include "triangle.cuh"

constexpr u32 V_ONE = 0x6c00;  // V_SCALE as FP16
static_assert(V_SCALE == 1 << ((V_ONE >> 10) - 15), "V_ONE must follow V_SCALE");

template <bool SPLIT> constexpr u32 STORED_V = HAS_V | (SPLIT ? HAS_LO : 0);

// The chosen columns become those of P times the transpose of `y`. Of V, only the part below the diagonal is of use.
template <bool SPLIT> DEVICE void combine_columns(Block& c, u32 reach, u32 chosen) {
  const SquareRows u[2] = {load_rows<true, false>(shared().y, 0), load_rows<true, false>(shared().y, 1)};
  bool done[4];
  UNROLL for (int q = 0; q < 4; ++q) done[q] = chosen >> tile_column(q) & 1;
  UNROLL for (int i = 0; i < TILES; ++i)
    if (reach >> i & 1) {
      constexpr int AT_ONCE = SPARE_REGISTERS < 96 ? 1 : 2;
      const TileHalves p = to_halves<SPLIT>(c[i]);
      UNROLL for (int top = 0; top < 2; top += AT_ONCE) {
        u32 hi[4][AT_ONCE], lo[4][AT_ONCE];
        UNROLL for (int k = 0; k < 4 * AT_ONCE; ++k) {
          hi[k % 4][k / 4] = transpose_block(p.hi[k % 4][top + k / 4]);
          if (SPLIT) lo[k % 4][k / 4] = transpose_block(p.lo[k % 4][top + k / 4]);
        }
        float4 d[2][AT_ONCE] = {};
        add_products<LO>(d, u, hi);
        if (SPLIT) add_products<HI>(d, u, lo);
        add_products<HI>(d, u, hi);
        UNROLL for (int k = 0; k < 4 * AT_ONCE; ++k) {
          const int q = k % 4, r = 2 * (top + k / 4);
          const float4 x = d[q / 2][k / 4];
          if (done[q]) c[i].x[q][r] = q % 2 ? x.z : x.x, c[i].x[q][r + 1] = q % 2 ? x.w : x.y;
        }
      }
    }
}

// Stores this warp's part of V^T V, and V itself: for the other tasks once it is `complete`, and for this one if
// columns are left. The columns from `end` on are no reflectors, but they are finite, and T will be zero there.
template <bool SPLIT>
DEVICE void store_v(const Block& c, const Job& job, const Task& task, u32 reach, int end, bool complete) {
  const u32 index = v_index(job, task.matrix, task.block);
  const bool needed_here = PANEL * task.block + end < job.n && end < PANEL;
  store_partial<SPLIT>(reach, [&](int i, bool again, TileHalves& below, TileHalves& v) {
    v = below = to_halves<SPLIT>(c[i]);
    if (i == 0 && task.in_diagonal_warp())
      UNROLL for (int q = 0; q < 4; ++q)
        UNROLL for (int s = 0; s < 2; ++s) {
          const int gap = tile_column(q) - 16 * warp_id() - tile_row(2 * s);
          const u32 mask = gap < 0 ? ~0u : gap == 0 ? 0xffff0000u : 0u;
          v.lo[q][s] = below.lo[q][s] &= mask;
          v.hi[q][s] = (below.hi[q][s] &= mask) | (u32(gap) < 2 ? V_ONE << 16 * gap : 0u);
        }
    if (again) return;
    if (complete) store_tile(job.v_hi[index + task.tile(i)], v.hi);
    if (complete && (SPLIT || (i == 0 && task.in_diagonal_warp()))) store_tile(job.v_lo[index + task.tile(i)], v.lo);
    if (needed_here) store_tile(shared().v[0][i][warp_id()], v.hi);
    if (needed_here && SPLIT) store_tile(shared().v[1][i][warp_id()], v.lo);
  });
}

// Whether the panel had nothing below its diagonal to begin with. It then needs no more passes, however
// ill-conditioned it is.
DEVICE bool is_triangular(const Pass& pass) {
  return pass.first == 0 && __all_sync(ALL_LANES, shared().total[lane_id()][lane_id()] == 0.f);
}

// The crew gives the new rows of R their signs and their true size. Below the diagonal lies the F of separate.cuh.
DEVICE void finish_rows(int first, u32 negated) {
  const float restore = restoring_factor();
  const u32 fresh = (ALL_LANES << first & ALL_LANES >> (PANEL - 1 - lane_id())) >> warp_id();
  const u32 flips = negated >> warp_id();
  float* column = shared().own.r[warp_id()] + lane_id();
  UNROLL for (int k = 0; k < PANEL; k += CREW)
    column[PANEL * k] *= !(fresh >> k & 1) ? 1.f : flips >> k & 1 ? -restore : restore;
}

// The crew finishes the new rows of R, builds T, and publishes a complete panel.
template <bool SPLIT> DEVICE void finish_pass(const Job& job, const Task& task, Team& team, const Pass& pass, int end) {
  const int lane = lane_id(), row = 8 * warp_id() + (lane >> 2);
  Share products;
  sum_partials(products);
  team.sum(products, task.block);
  store_total(products);
  sync_warps<CREW>();
  const float tau = lane < end ? own_tau() : 0.f;
  const u32 live = __ballot_sync(ALL_LANES, tau != 0.f);
  // With nothing below the diagonal there is no reflection, as in LAPACK, so the row keeps its sign.
  finish_rows(pass.first, shared().negated ^ ~live);
  const bool complete = end == pass.width || is_triangular(pass);
  if (complete && warp_id() == 2) store_tau(job, task, tau);
  const RowQuarter t = triangle_row(row, tau);
  if (end < PANEL) t.store(shared().own.t, row, lane & 3);
  if (!complete) return;
  const u32 index = panel_index(job, task.matrix, task.member, task.block);
  t.store(*t_of<false>(job, index), row, lane & 3), t.store(*t_of<true>(job, index), row, lane & 3);
  sync_warps<CREW>();
  const u32 news = (live ? LIVE : 0) | (end == pass.width ? STORED_V<SPLIT> : 0);
  if (warp_id() == CREW - 1 && lane == 0)
    set_bits_release(job.status + index, READY | news | (STAYS && shared().rounds ? SEPARATED : 0));
}

// Rows [first, last) of the columns from `end` on are part of R now.
DEVICE void retire_rows(Tile& tile, int first, int last, int end) {
  const float restore = restoring_factor();
  UNROLL for (int q = 0; q < 4; ++q) {
    float mine = from_lane(restore, tile_column(q));
    UNROLL for (int r = 0; r < 4; ++r) {
      int row = 16 * warp_id() + tile_row(r);
      if (row < first || row >= last || tile_column(q) < max(end, row)) continue;
      shared().own.r[row][tile_column(q)] = tile.x[q][r] * mine;
      tile.x[q][r] = 0.f;
    }
  }
}
""",
    'separate.cuh': r"""// Each column that depends on its neighbours would end a pass. So an ill-conditioned panel P is separated first, by
// rounds of shifted CholeskyQR (Fukaya et al., SIAM J. Sci. Comput. 42, 2020). A round replaces P by P S^-1, where
// S^T S is P^T P with a slightly larger diagonal. That leaves Q as it is, and divides the condition number by up to
// 256. The division by S is a substitution, which is backward stable however ill-conditioned S is.
//
// No number of rounds would part columns that are exact copies, or whose roundings are alike. So the first round also
// dithers each column, by as much as may be dropped of it, and at least by one rounding.
//
// The panel as it came is the present one times an upper triangular F, so R is multiplied by F at the end.
#pragma once
#include "boost.cuh"
#include "columns.cuh"

constexpr float SHIFT = 0x1p-16f;  // of the diagonal: more than the Gram matrix's rounding errors
constexpr int MOST_ROUNDS = 4;  // FP32 holds little that is worse than 256^3
constexpr float SEPARATED_NORM = 0.8f * (1 << NORM_EXPONENT);  // so what the shift leaves of a copy is not FAINT
constexpr int FEW_COLUMNS = 2;  // these are left to further passes
constexpr float CLEAR = 0.98f;  // the share of a squared norm that the earlier columns leave
constexpr float LEAST_DITHER = 0x1p-24f * STAND_IN;  // a norm, before any boost
constexpr float MOST_DITHER = 0x1p-9f;  // of what is left of a column: under the root of SHIFT, so S still fits
constexpr u32 MIXER = 0x9e3779b1u;

// F waits below the diagonal of `own.r`, turned by half a circle.
DEVICE float& kept(int row, int column) { return shared().own.r[PANEL - row][PANEL - 1 - column]; }

// A triangular panel needs only one pass, so one that begins like it gets that chance.
DEVICE bool may_separate(const Pass& pass) {
  const int rounds = shared().rounds;
  const float corner = shared().own.top[0][0];
  const bool flat = pass.first == 0 && shared().total[0][0] < (1 + 2 * SHIFT) * corner * corner;
  const bool goes_on = (rounds < MOST_ROUNDS) & (shared().separated_at == pass.first);
  return rounds ? goes_on : !flat;
}

// Whether the panel had better be separated than have a pass end here. A round costs about as much as a pass, and
// mends all columns at once. It cannot help a column that is clear of the earlier ones already.
DEVICE bool falls_short(const Pass& pass, int end) {
  if (pass.width - end <= FEW_COLUMNS || __all_sync(ALL_LANES, !may_separate(pass))) return false;
  const float pivot = shared().own.r[end][end], growth = shared().total[end][PANEL];
  return __all_sync(ALL_LANES, !(pivot * pivot > CLEAR * shared().total[end][end] && growth >= 0.f));
}

// A row times F. Lane c holds column c of both, from the diagonal on.
DEVICE float times_kept(float x, int row, int width) {
  const int lane = lane_id();
  float sum = 0.f;
  _Pragma("unroll 4") for (int i = row; i < width; ++i) {
    const float factor = from_lane(x, i);
    if (i <= lane && lane < width) sum = fmaf(factor, kept(i, lane), sum);
  }
  return sum;
}

// `y` is free during a round.
DEVICE float* dithers() { return reinterpret_cast<float*>(shared().y.lo); }

// The size of each entry of this lane's column's dither, when it has `rows` rows left.
DEVICE float dither_of(float restore, int rows) {
  const int room = shared().care.room[lane_id()];
  const float harmless = fmaxf(sqrtf(FAINT) * power_of_two(-room), LEAST_DITHER * reciprocal(restore));
  return fminf(harmless, MOST_DITHER * sqrtf(shared().total[lane_id()][lane_id()])) * reciprocal_root(rows);
}

// Moves S from `own.r` to `total`, with the inverse of its diagonal, and updates F. If Cholesky broke down, I stands
// in for S.
OUT_OF_LINE void plan_round(const Pass pass, int rows) {
  hold_ids();
  const int lane = lane_id(), rounds = from_lane(shared().rounds, 0);
  auto& r = shared().own.r;
  const float pivot = r[lane][lane] * r[lane][lane], restore = restoring_factor();
  const bool sound = __all_sync(ALL_LANES, !pass.covers(lane) || pivot > SHIFT / 4 * shared().total[lane][lane]);
  if (warp_id() == 0) dithers()[lane] = pass.covers(lane) && !rounds ? dither_of(restore, rows) : 0.f;
  __syncthreads();
  ROLLED for (int row = warp_id(); row < PANEL; row += WARPS) {
    const bool known = sound && pass.covers(row) && pass.covers(lane) && row <= lane;
    const float entry = known ? r[row][lane] * (1 / SEPARATED_NORM) : float(row == lane);
    shared().total[row][lane] = row == lane ? refined_reciprocal(entry) : entry;
    if (!pass.covers(row)) continue;
    const float product = rounds ? times_kept(entry * restore, row, pass.width) : entry * restore;
    if (row <= lane) r[row][lane] = product;
  }
  __syncthreads();
  ROLLED for (int row = pass.first + warp_id(); row < pass.width; row += WARPS)
    if (row <= lane) kept(row, lane) = r[row][lane];
  if (thread_id() == 0) shared().rounds = rounds + 1, shared().separated_at = pass.first, shared().care.wary = true;
  // What is dropped of a column would now be missing in the later ones too, which may have been far larger.
  if (warp_id() == 0 && pass.covers(lane)) shared().care.room[lane] = MOST_ROOM, shared().care.boost[lane] = 0;
}

// Divides the matrix's rows [first, end) by S, where they are staged. A thread takes whole rows, and several at once
// to share the loads of S. The dither comes last, where no rounding swallows it. Its signs follow from the places.
OUT_OF_LINE void divide_rows(const Task task, int first, int end) {
  hold_ids();
  constexpr int EACH = (TILES + 1) / 2;
  float x[EACH][8][4], s[4], dither[4];
  u32 places[EACH] = {}, seeds[EACH], wanted = 0;
  auto at = [&](int j, int group) { return &staged(places[j] / 16, places[j] % 16, group)->x; };
  UNROLL for (int j = 0; j < EACH; ++j) {
    places[j] = 32 * (EACH * warp_id() + j) + lane_id();
    const int row = 16 * task.tile_at(places[j] / 16) + places[j] % 16;
    wanted |= u32(places[j] < ROWS && row >= first && row < end) << j;
    seeds[j] = row + (first << 18) + 1;
    UNROLL for (int k = 0; k < 2; ++k) seeds[j] *= MIXER, seeds[j] ^= seeds[j] >> 15;
  }
  if (!__any_sync(ALL_LANES, wanted)) return;
  UNROLL for (int k = 0; k < 8 * EACH; ++k) {
    UNROLL for (int q = 0; q < 4; ++q) x[k / 8][k % 8][q] = 0.f;
    if (wanted >> k / 8 & 1) load_floats(x[k / 8][k % 8], at(k / 8, k % 8));
  }
  UNROLL for (int column = 0; column < PANEL; ++column) {
    const int group = column / 4, q = column % 4;
    if (q == 0) load_floats(dither, dithers() + column);
    UNROLL for (int k = column; k < PANEL; ++k) {
      if (k == column || k % 4 == 0) load_floats(s, shared().total[column] + (k & -4));
      UNROLL for (int j = 0; j < EACH; ++j) {
        float& entry = x[j][k / 4][k % 4];
        if (k > column) entry = fmaf(-x[j][group][q], s[k % 4], entry);
        else entry = (entry + copysignf(dither[q], __uint_as_float(seeds[j] *= MIXER))) * s[q];
      }
    }
    UNROLL for (int j = 0; j < EACH; ++j)
      if (q == 3 && wanted >> j & 1) store_floats(at(j, group), x[j][group]);
  }
}

// One round. `total` holds P^T P, and is used up.
DEVICE void separate(Block& c, const Job& job, const Task& task, const Pass& pass) {
  const int lane = lane_id(), first = PANEL * task.block + pass.first;
  if (pass_end(pass, 1 / (4 * SHIFT)) < pass.width) {  // or else the factor at hand will do
    __syncthreads();
    if (warp_id() == 0) shared().total[lane][lane] *= 1 + SHIFT;
    __syncthreads();
    if (warp_id() < CREW) cholesky<true>(pass, false, 0);
  }
  UNROLL for (int k = 0; k < 4 * TILES; ++k) staged_row(k / 4, k % 4) = copied(row_of(c[k / 4], k % 4));
  __syncthreads();
  plan_round(pass, job.m - first);
  divide_rows(task, first, job.m);
  __syncthreads();
  UNROLL for (int k = 0; k < 4 * TILES; ++k) set_row(c[k / 4], k % 4, copied(staged_row(k / 4, k % 4)));
}

// Multiplies the rows of R that belong to the separated panel by F.
OUT_OF_LINE void undo_separation(int width) {
  hold_ids();
  const int lane = lane_id();
  __syncthreads();
  ROLLED for (int row = shared().separated_at + warp_id(); row < width; row += WARPS) {
    const bool mine = row <= lane && lane < width;
    const float product = times_kept(mine ? shared().own.r[row][lane] : 0.f, row, width);
    if (mine) shared().own.r[row][lane] = product;
  }
  __syncthreads();
}
""",
    'task.cuh': r"""// A task is one block of 32 columns of one matrix, kept in registers from its load to its store.
// When the rows outnumber one thread block's registers, a team of thread blocks shares the task.
// WARPS, TILES (of 16 rows, per warp), RESIDENT (thread blocks per SM), TEAMS, STAYS and DRAFTS come from the launcher.
#pragma once
#include "fragments.cuh"
#include "householder.cuh"
#include "signals.cuh"

constexpr int THREADS = 32 * WARPS, SPAN = WARPS * TILES, ROWS = 16 * SPAN;
constexpr int SPARE_REGISTERS = 65536 / (RESIDENT * THREADS) - 16 * TILES;

// The first warps are the crew, which does the work on 32 x 32 data.
constexpr int CREW = 4;
static_assert(WARPS >= CREW && SPAN % 2 == 0, "a member holds a crew, and whole panels");

// Powers of two that keep both halves of each operand within FP16's normal range.
constexpr int NORM_EXPONENT = 12;  // every column's 2-norm starts just under 2^12
constexpr float V_SCALE = 4096.f;  // |v| <= 1
constexpr float T_SCALE = 4.f;     // see basis.cuh
constexpr float Z_SCALE = 256.f;   // of what V is multiplied by in an update, when that is split

// What a panel says of itself. V is stored before T, and READY is for both. Draft k has HAS_DRAFT << k.
constexpr u32 READY = 1, LIVE = 2, HAS_LO = 4, HAS_V = 8, SEPARATED = 16, HAS_DRAFT = 32;

// Whether a task starts on the panel just before its own as soon as that has V, while T is still being worked out.
constexpr bool EAGER = WARPS >= 2 * CREW && !STAYS;

struct Job {
  const float* a;
  float* out;  // H or Q: row-major, with a pitch that is a multiple of 4
  float* tau;
  StoredTile* v_hi;
  StoredTile* v_lo;
  StoredSquare* t;  // see t_of
  uint4* answers;  // see draft.cuh
  // The next four start as zeros.
  u32* status;  // [matrix][member][block]
  u32* norms;   // [matrix][block]: the block's 1-norm, as the upper word of a double, plus one
  u32* ticket;
  uint4* mail;
  i64 a_matrix, a_row, a_column;  // strides
  int out_columns, out_pitch, batch, m, n, members;
  int tickets;
  int lead, head, wave;  // see Task::of
  int tiles, blocks, panels, v_tiles;  // in one matrix
  int vacant;  // tiles that a team's first member lacks
  float fp16_limit, drop_limit, growth_budget;  // see columns.cuh
  int drafts;  // see earlier.cuh
  int first_short, needs_v;  // see basis.cuh, as for the next two
  float strain, short_strain;
  int border;  // see border_of
};

// A panel with only a few more rows than columns is ill-conditioned, and so slow that it shows in a small matrix. The
// launcher avoids that by giving A a border: the kernel then factors diag(I, A), and leaves the border out of H and tau.
// `m` and `n` count the border, which is one tile wide or none.
constexpr bool MAY_HAVE_BORDER = !STAYS && !TEAMS;
DEVICE int border_of(const Job& job) { return MAY_HAVE_BORDER ? job.border : 0; }

// What the warps of gram.cuh tell each other. Where Cholesky has warps of its own, they may run far ahead.
constexpr int STEPS = PANEL / CREW, SERIAL_WARPS = WARPS < 2 * CREW ? CREW : 2 * CREW;
struct Board {
  struct Step {  // four rows of each, as [column][row]; those `before` belong to the step before
    union {
      float gram[PANEL][CREW];
      float kernel[CREW][PANEL];  // see kernel_entry
    };
    float top[PANEL][CREW], r_before[PANEL][CREW];
    float pivots_before[12], upper_before[12];  // the pivot blocks of R and of U
  } steps[STEPS + 1];
  float units[CREW][CREW], squares[CREW][STEPS];  // UNIT I, and each warp's part of the diagonal of P^T P
  bool lost;
};

// Barrier 0 is the thread block's, and the next two belong to sync_warps. Then each step has one, and each side of `v`.
constexpr int STEP_BARRIER = 3, SIDE_BARRIER = STEP_BARRIER + STEPS, CORNER_BARRIER = SIDE_BARRIER + 2;

constexpr int MOST_ROOM = 30;  // far below FP32's rounding

// How to treat a task's columns. See columns.cuh.
struct Care {
  bool finite, negligible, split;
  bool tight;  // whether FP16 would use most of its share of the tolerance
  bool wary;  // whether a panel was separated just before, or had no sound draft
  bool lacks_ticket;  // for the next task
  float growth, pass_growth;  // see allow_growth
  float noise[PANEL];  // a squared norm: if FP16 leaves no more of any column, the rest may be dropped
  short exponent[PANEL];  // times 2^exponent, a column's norm is in [2^11, 2^12)
  signed char room[PANEL];  // what is left of it under 2^-(8 + room) of that norm may be dropped
  signed char boost[PANEL];  // see boost.cuh
};

// What the clerk has seen of 32 earlier panels, as a bit for each.
struct News { u32 ready, live, has_lo; };

// The first tile of a member. Members leave from the top, so it is the first that holds fewer than the others.
DEVICE int top_tile(const Job& job, int member) { return TEAMS ? member * SPAN - job.vacant : 0; }

// The lowest member that holds rows of a panel.
DEVICE int lowest_member(const Job& job, int panel) { return u32(2 * panel - top_tile(job, 0)) / SPAN; }

struct Task {
  u32 ticket;
  int matrix, block, member;
  int top;    // the member's first tile
  int shift;  // rotates the tiles, so that the diagonal is in tile 0 of warps 0 and 1

  // Tasks start in ticket order and wait only for lower tickets or for their own team, so none waits for ever.
  //
  // A wave of matrices advances block by block, which keeps their V in L2. Early blocks wait for memory and for
  // each other, and late ones are busy with V. So the early half of one wave takes turns with the late half of another,
  // `head` matrices behind it. The whole batch takes its first `lead` blocks together, while V is still small.
  DEVICE static Task of(const Job& job, u32 ticket, bool last_first = false) {
    Task task;
    task.ticket = ticket;
    u32 members = TEAMS ? job.members : 1, index = task.ticket / members;
    // No ticket has the top bit. Adding it keeps all this from being worked out early, and held in scarce registers.
    const u32 all = (job.out_columns + PANEL - 1) / PANEL + (ticket >> 31);
    const u32 lead = min(u32(job.lead), all), blocks = all - lead;
    const bool leads = index < job.batch * lead;
    if (!leads) index -= job.batch * lead;
    const u32 early = (blocks + 1) / 2, rest = job.batch - job.head, since = index - job.head * early;
    task.member = task.ticket % members;
    if (!leads && since < rest * blocks) {
      const u32 first = since / (job.wave * blocks) * job.wave, within = since - first * blocks;
      const u32 size = min(u32(job.wave), rest - first), turn = within / size;
      task.block = turn / 2 + (turn & 1 ? early : 0);
      task.matrix = first + within % size + (turn & 1 ? 0 : job.head);
    } else {
      const u32 behind = leads || index < job.head * early ? 0 : rest, within = index - behind * blocks;
      const u32 size = leads ? job.batch : job.head;
      task.block = within / size;
      task.matrix = behind + within % size;
    }
    if (!leads) task.block += lead;
    if (last_first) task.block = all - 1 - task.block;
    task.top = top_tile(job, task.member);
    task.shift = task.has_diagonal() ? 2 * task.block - task.top : 0;
    return task;
  }

  // What follows from the task is then worked out anew, and not kept in scarce registers.
  DEVICE void forget() { forget_addresses(), ::forget(matrix), ::forget(block), ::forget(shift); }

  DEVICE bool exists(const Job& job) const { return ticket < job.tickets; }
  DEVICE bool has_diagonal() const { return u32(2 * block - top) < SPAN; }
  DEVICE bool in_diagonal_warp() const { return has_diagonal() && warp_id() < 2; }

  // Which 16 rows of the matrix are at a place in the registers. Vacant tiles are negative.
  DEVICE int tile_at(u32 place) const { return top + min(shift + place, shift + place - SPAN); }
  DEVICE int tile(int i) const { return tile_at(i * WARPS + warp_id()); }

  // Bit i says whether the panel's reflectors reach tile i.
  DEVICE u32 reach(const Job& job, int panel) const {
    u32 mask = 0;
    UNROLL for (int i = 0; i < TILES; ++i) mask |= u32(tile(i) >= 2 * panel && tile(i) < job.tiles) << i;
    return mask;
  }
};

// What lives when. A task goes through these phases in order, and repeats the last three for each pass.
// A sound panel leaves out the last.
//
//   phase                    | v              | first union | total         | y           | second union
//   assess (columns.cuh)     | the columns    | norms       |               |             |
//   reflect (reflect.cuh)    | earlier panels | partial     |               | Z           | t[0], t[1]
//   apply_draft (draft.cuh)  | the draft      | partial     | the top of C  | Z           | the answer
//   gram_matrix (panel.cuh)  |                | partial     | P^T P         |             | own.top, own.r
//   gram.cuh                 |                | board       | P^T P, growth | columns,    | own.top, own.r
//                            |                |             |               | then U^-T   |
//   reflectors.cuh           | own V          | partial,    | V^T V         |             | own.t, own.r
//                            |                | then taus   |               |             |
//
// Between two passes `reflect` applies the task's own V, and finds own.t as t[0]. own.r lasts until the store.
// separate.cuh may follow factor_gram. It uses up `v`, `total` and `y`, and its F lasts in own.r.
// A task with no panel may use `desk` as it ends. The next task's ninth groups (columns.cuh) lie behind that.
struct Shared {
  StoredTile v[2][TILES][WARPS];  // V's hi and lo, or this panel's hi and the next's
  union {
    float4 partial[WARPS][2][4][32];
    double2 norms[WARPS][PANEL];
    Board board;
    float taus[CREW][PANEL];
    Desk<PANEL> desk;
  };
  float total[PANEL][PANEL + 4];
  union {
    StoredSquare y;
    float columns[STEPS + 1][CREW][STEPS - 1][CREW];  // see lower_upper
  };
  union {
    StoredSquare t[2];
    struct {
      union {
        float top[PANEL][PANEL];  // the panel's first rows
        StoredSquare t;
      };
      float r[PANEL + 1][PANEL];  // R, and below it the F of separate.cuh
    } own;
  };
  Signal landed[2];  // each side of `v` and `t`
  News news;
  Care care;  // here, and not in scarce registers
  Task next;
  u32 negated;
  int rounds, separated_at;  // see separate.cuh
};
static_assert(sizeof(Shared) == SHARED_BYTES, "the launcher must ask for this much");
static_assert(RESIDENT * THREADS * (16 * TILES + 64) <= 65536, "the columns leave each thread 64 registers");
static_assert(sizeof(Board) <= sizeof(Shared::partial), "Shape.shared_bytes counts only `partial` of its union");
static_assert(sizeof(Shared::own) - sizeof(Shared::own.r) == sizeof(StoredSquare), "own.t is t[0], and own.r follows");
static_assert(sizeof(Shared::total[0]) == 4 * (PANEL + CREW), "each crew warp keeps a growth beside a row");
static_assert(sizeof(Shared::partial[0]) == 4 * 1024, "sum_partials steps from warp to warp by 1024 floats");
static_assert(CORNER_BARRIER < 16, "the hardware has no more barriers");
static_assert(!DRAFTS || WARPS == 3 * CREW, "eight warps await an answer, beside the crew");
static_assert(!TEAMS || !STAYS, "team.cuh takes `next` for the present task");
static_assert(TILES <= 32, "`reach` has a bit for each tile");
static_assert(PANEL == 32 && sizeof(StoredTile) == 1024 && sizeof(StoredSquare) == 4096,
              "blocked.py sizes the scratch memory by these, and fetch.cuh copies this much");

DEVICE Shared& shared() { return fixed_shared_memory<Shared>(); }

using Block = Tile[TILES];

DEVICE void set_row(Tile& tile, int r, float4 x) {
  tile.x[0][r] = x.x, tile.x[1][r] = x.y, tile.x[2][r] = x.z, tile.x[3][r] = x.w;
}

// For a row on its way between a tile and memory. Adding zero gives it registers of its own. Otherwise the assembler
// may keep the tile by rows, and then rearrange it for every product.
DEVICE float4 copied(float4 x) { return make_float4(x.x + 0.f, x.y + 0.f, x.z + 0.f, x.w + 0.f); }

// The last warp takes the tickets. A thread block that STAYS takes its next one while it factors its panel.
DEVICE bool is_clerk() { return warp_id() == WARPS - 1; }
DEVICE u32 take_ticket(const Job& job) { return is_clerk() ? count_once(job.ticket) : 0; }

// The task shows in `next_task` after a barrier.
DEVICE void announce(const Job& job, u32 ticket, bool last_first = false) {
  if (!is_clerk()) return;
  const Task task = Task::of(job, ticket, last_first);
  if (lane_id() == 0) shared().next = task;
  __syncwarp();
}

DEVICE Task next_task() {
  const Task& next = shared().next;
  return {from_lane(next.ticket, 0), from_lane(next.matrix, 0), from_lane(next.block, 0),
          TEAMS ? from_lane(next.member, 0) : 0, TEAMS ? from_lane(next.top, 0) : 0, from_lane(next.shift, 0)};
}

DEVICE Task first_task(const Job& job, bool last_first = false) {
  hold_ids();
  check_shared_start();
  announce(job, take_ticket(job), last_first);
  __syncthreads();
  return next_task();
}

// Stores tau for the task's column of this lane's number, if it has one.
DEVICE void store_tau(const Job& job, const Task& task, float tau) {
  const u32 steps = min(job.m, job.n) - border_of(job), column = PANEL * task.block + lane_id() - border_of(job);
  if (task.has_diagonal() && column < steps) job.tau[u64(task.matrix) * steps + column] = tau;
}

// Where a member keeps a panel's status and T.
DEVICE u32 panel_index(const Job& job, u32 matrix, int member, int panel) {
  return (TEAMS ? matrix * job.members + member : matrix) * job.panels + panel;
}

// A panel has one T for the tasks that split their operands, and one for the others. `index` is its `panel_index`.
template <bool SPLIT> DEVICE StoredSquare* t_of(const Job& job, u32 index) { return job.t + (2 * index + SPLIT); }

// Where tile 0 of a panel's V would be. Tiles above the diagonal take no room.
DEVICE u32 v_index(const Job& job, u32 matrix, int panel) {
  return matrix * job.v_tiles + panel * (job.tiles - panel - 1);
}
""",
    'team.cuh': r"""// Sums over all the rows of a task: first over a thread block's warps, then over its team. The crew does both,
// in a fixed order, so every member, and every run, gets the same bits.
#pragma once
#include "task.cuh"

// A crew thread's part of a square: x[2h + s] is at row tile_column(h), column share_column(s).
using Share = float[8];
DEVICE int share_column(int s) { return 8 * (lane_id() & 3) + 4 * s + warp_id(); }

// Members trade shares through L2. Two boxes alternate: nobody can post round r + 2 until everybody has read
// round r. The last bit of every 16 bytes flips each time that a box is filled, so no fence is needed.
struct Channel {
  static constexpr int HALF = 32 * CREW, BOX = 2 * HALF, MEMBER = 4 * BOX;  // room for two channels
  uint4* boxes;  // this thread's place in them
  u32 round;

  DEVICE u32 stamp() const { return (round + 1) >> 1 & 1; }
  DEVICE uint4* box(int member) const { return boxes + (member * MEMBER + (round & 1) * BOX); }

  DEVICE void post(const Share& x, int member) const {
    UNROLL for (int i = 0; i < 2; ++i) {
      auto bits = [&](int k) { return __float_as_uint(x[4 * i + k]); };
      store_relaxed(box(member) + i * HALF, make_uint4(bits(0), bits(1), bits(2), (bits(3) & ~1u) | stamp()));
    }
  }

  // Calls take(share) for each of the members [first, end) in turn.
  template <int AT_ONCE, class Take> DEVICE void collect(int first, int end, Take take) const {
    ROLLED for (; first < end; first += AT_ONCE) {
      uint4 got[AT_ONCE][2];
      u32 stale;
      do {
        stale = 0;
        UNROLL for (int k = 0; k < 2 * AT_ONCE; ++k) {
          got[k / 2][k % 2] = make_uint4(0, 0, 0, stamp());
          if (k < 2 || first + k / 2 < end) got[k / 2][k % 2] = load_relaxed(box(first) + k / 2 * MEMBER + k % 2 * HALF);
        }
        // The last load is checked first. Otherwise the assembler may wait for each load before it issues the next.
        UNROLL for (int k = 2 * AT_ONCE - 1; k >= 0; --k) stale = add_difference(stale, got[k / 2][k % 2].w, stamp());
      } while (__any_sync(ALL_LANES, stale & 1));
      UNROLL for (int k = 0; k < AT_ONCE; ++k) {
        Share x;
        UNROLL for (int i = 0; i < 2; ++i) {
          const u32 bits[4] = {got[k][i].x, got[k][i].y, got[k][i].z, got[k][i].w & ~1u};
          UNROLL for (int j = 0; j < 4; ++j) x[4 * i + j] = __uint_as_float(bits[j]);
        }
        take(x);
      }
    }
  }
};

static_assert(Channel::MEMBER * sizeof(uint4) == 16384, "blocked.py gives each member this much mail");
static_assert(32 * CREW * sizeof(Share) == sizeof(float[PANEL][PANEL]), "the crew's shares make up a square");

// Four warps carry the top of a panel to the other members, beside the crew if there are enough.
constexpr int FIRST_COURIER = SERIAL_WARPS - CREW;

struct Team {
  const Job& job;
  int member;
  int first = 0;  // the lowest member that took part in the last round
  u32 sums_sent = 0, tops_sent = 0;

  DEVICE Team(const Job& job, const Task& task) : job(job), member(task.member) {}

  // Both are worked out for each round, to spare registers. A team never STAYS, so `next` is its own task.
  DEVICE Channel sums() const {
    return {job.mail + i64(shared().next.ticket - member) * Channel::MEMBER + (32 * warp_id() + lane_id()), sums_sent};
  }
  DEVICE Channel tops() const { return {sums().boxes + (2 * Channel::BOX - 32 * FIRST_COURIER), tops_sent}; }

  DEVICE bool alone() const { return !TEAMS || first == job.members - 1; }

  // Calls take(share) with the x of each member.
  template <class Take> DEVICE void trade(const Share& x, Take take) {
    ++sums_sent;
    const Channel channel = sums();
    channel.post(x, member);
    channel.collect<4>(first, job.members, take);
  }

  // Adds up x over the team. Members that hold no rows of `panel` have left, or leave with this round.
  DEVICE void sum(Share& x, int panel) {
    if (alone()) return;
    Share total = {};
    trade(x, [&](const Share& other) { UNROLL for (int i = 0; i < 8; ++i) total[i] += other[i]; });
    UNROLL for (int i = 0; i < 8; ++i) x[i] = total[i];
    first = lowest_member(job, panel);
  }

  // The couriers give every member the square of the one that holds the panel's top. That one reads it back too,
  // since the mail costs a bit. All post, so that each box is filled in each round.
  template <int PITCH> DEVICE void spread(float (*square)[PITCH], int panel) {
    const int lowest = lowest_member(job, panel), courier = warp_id() - FIRST_COURIER;
    if (!TEAMS || lowest == job.members - 1 || u32(courier) >= CREW) return;
    float* own = square[8 * courier + (lane_id() >> 2)] + 8 * (lane_id() & 3);
    Share x;
    ++tops_sent;
    load_floats(x, own), tops().post(x, member);
    tops().collect<1>(lowest, lowest + 1, [&](const Share& top) { store_floats(own, top); });
  }

  // A last round of zeros tells the others that this member has read all its mail.
  DEVICE void leave() {
    const Share zeros = {};
    ++sums_sent;
    if (warp_id() < CREW && !alone()) sums().post(zeros, member);
  }
};

// Split operands may leave registers for only half of the columns at a time.
template <bool SPLIT> constexpr int HALVES_AT_ONCE = SPLIT && SPARE_REGISTERS < 96 ? 1 : 2;

// Stores this warp's part of A^T B, over the tiles in `reach`. operands(i, again, a, b) gives tile i of each.
template <bool SPLIT, class Operands> DEVICE void store_partial(u32 reach, Operands operands) {
  constexpr int GROUPS = 2 * HALVES_AT_ONCE<SPLIT>;
  UNROLL for (int first = 0; first < 4; first += GROUPS) {
    float4 sum[2][GROUPS] = {};
    UNROLL for (int i = 0; i < TILES; ++i)
      if (reach >> i & 1) {
        TileHalves a, b;
        operands(i, first > 0, a, b);
        add_inner<SPLIT>(sum, a, b, first);
      }
    float4* to = shared().partial[warp_id()][0][first] + lane_id();
    UNROLL for (int k = 0; k < 2 * GROUPS; ++k) to[128 * (k / GROUPS) + 32 * (k % GROUPS)] = sum[k / GROUPS][k % GROUPS];
  }
}

DEVICE void sum_partials(Share& x) {
  const float* parts = &shared().partial[0][0][warp_id()][lane_id()].x;
  UNROLL for (int warp = 0; warp < WARPS; ++warp)
    UNROLL for (int p = 0; p < 2; ++p) {
      float part[4];
      load_floats(part, parts + 1024 * warp + 512 * p);
      UNROLL for (int i = 0; i < 4; ++i) x[4 * p + i] = warp ? x[4 * p + i] + part[i] : part[i];
    }
}

// `total` gets the transpose.
DEVICE void store_total(const Share& x) {
  UNROLL for (int s = 0; s < 2; ++s) {
    const float column[4] = {x[s], x[2 + s], x[4 + s], x[6 + s]};
    store_floats(shared().total[share_column(s)] + tile_column(0), column);
  }
}
""",
    'tiny.cu': r"""// Householder QR of matrices up to 64 x 64, with a thread block for each.
#include "householder.cuh"
#include "tiny_job.cuh"

constexpr int SIDE = 32 * WARPS;
static_assert(sizeof(Desk<SIDE>) == SHARED_BYTES, "the launcher must ask for this much");

extern "C" __global__ void __launch_bounds__(SIDE) tiny(const TinyJob job) {
  const i64 matrix = blockIdx.x;
  const int own = thread_id(), height = own < job.n ? job.m : 0;
  Column<SIDE> column = {shared_memory<Desk<SIDE>>(), own};
  const float* a = job.a + matrix * job.a_matrix + own * job.a_column;
  if (own < job.m) prefetch(job.a + matrix * job.a_matrix + own * job.a_row);  // L2 is coherent, so it may be early
  await_kernel_ahead();  // no __ldg below, which the compiler could move ahead of this
  UNROLL for (int i = 0; i < SIDE; ++i, a = settled(a + job.a_row)) column.x[i] = i < height ? *a : 0.f;
  column.factor(job.m, job.n, job.out + matrix * job.out_matrix, job.out_row, job.tau + matrix * job.tau_matrix);
}
""",
    'tiny_job.cuh': r"""// The argument of the kernels in tiny.cu and tiny_q.cu.
#pragma once

struct TinyJob {
  const float* a;
  float* out;  // H
  float* tau;
  float* q;  // row-major
  long long a_matrix, a_row, a_column, out_matrix, out_row, tau_matrix;  // strides
  int m, n, q_columns;
};
""",
    'tiny_q.cu': r"""// Forms Q from the H and tau that `tiny` left: a thread block for each matrix, and a thread for each column.
#include "numbers.cuh"
#include "tiny_job.cuh"

constexpr int SIDE = 32 * WARPS;
static_assert(SHARED_BYTES == sizeof(float[SIDE][SIDE + 4]), "the launcher must ask for this much");

extern "C" __global__ void __launch_bounds__(SIDE) tiny_q(const TinyJob job) {
  const i64 matrix = blockIdx.x;
  const int own = thread_id(), m = job.m, n = job.n, steps = min(m, n);
  auto& reflectors = shared_memory<float[SIDE][SIDE + 4]>();  // each with its tau at the end
  float v[SIDE], q[SIDE];
  UNROLL for (int i = 0; i < SIDE; ++i) {
    q[i] = i == own;
    v[i] = i > own && i < m && own < steps ? job.out[matrix * job.out_matrix + i * job.out_row + own] : q[i];
  }
  store_floats(reflectors[own], v);
  if (own < steps) reflectors[own][SIDE] = job.tau[matrix * job.tau_matrix + own];
  __syncthreads();
  ROLLED for (int j = steps - 1; j >= 0; --j) {
    float dots[4] = {};
    load_floats(v, reflectors[j]);
    UNROLL for (int i = 0; i < SIDE; ++i) dots[i & 3] = fmaf(v[i], q[i], dots[i & 3]);
    const float w = reflectors[j][SIDE] * ((dots[0] + dots[1]) + (dots[2] + dots[3]));
    UNROLL for (int i = 0; i < SIDE; ++i) q[i] = fmaf(v[i], -w, q[i]);
  }
  UNROLL for (int i = 0; i < SIDE; ++i)
    if (i < m && own < job.q_columns) job.q[(matrix * m + i) * job.q_columns + own] = q[i];
}
""",
    'triangle.cuh': r"""// The T of the compact WY form, from the V^T V in the lower half of `total`, whose diagonal leaves out the
// reflectors' leading ones. T and tau both come from V as it was rounded, so Q is orthogonal whatever went before.
#pragma once
#include "task.cuh"

constexpr float SQUARE_UNSCALE = 1 / (V_SCALE * V_SCALE);

// Of the column of this lane's number.
DEVICE float own_tau() {
  const float below = shared().total[lane_id()][lane_id()];
  return below == 0.f ? 0.f : 2.f * refined_reciprocal(fmaf(below, SQUARE_UNSCALE, 1.f));
}

// The rows of T are independent. Four lanes of the crew share one, and advance by four columns a step.
OUT_OF_LINE RowQuarter triangle_row(int row, float tau) {
  hold_ids();
  const int lane = lane_id(), place = lane & 3;
  float* taus = shared().taus[warp_id()];
  taus[lane] = tau * SQUARE_UNSCALE;
  __syncwarp();
  float x[8];
  UNROLL for (int k = 0; k < 8; ++k) x[k] = 4 * k + place == row;
  UNROLL for (int step = 0; step < 8; ++step) {
    float t[4], weights[4], products[4];
    load_floats(weights, taus + 4 * step);
    UNROLL for (int c = 0; c < 4; ++c) t[c] = from_lane(x[step], (lane & 28) + c);
    UNROLL for (int c = 0; c < 4; ++c) {
      load_floats(products, shared().total[4 * step + c] + 4 * step);
      UNROLL for (int i = 0; i < c; ++i) t[c] = fmaf(-t[i], products[i], t[c]);
      t[c] *= weights[c];
      if (c == 0 || c == place) x[step] = t[c];
    }
    UNROLL for (int k = step + 1; k < 8; ++k) {
      load_floats(products, shared().total[4 * k + place] + 4 * step);
      UNROLL for (int i = 0; i < 4; ++i) x[k] = fmaf(-t[i], products[i], x[k]);
    }
    x[step] *= T_SCALE / SQUARE_UNSCALE;
  }
  return RowQuarter(x);
}
""",
}
SOURCES = HEADERS | _OWN


# ====================================================================================================
# batched_qr/tiny.py
# The route for matrices up to 64 × 64: one launch of cuda/tiny.cu, and one of cuda/tiny_q.cu for Q.
# ====================================================================================================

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


# ====================================================================================================
# kernel_runtime/cache.py
# Keeps compiled code on disk. A damaged file counts as missing, and a read-only cache is skipped.
# ====================================================================================================

_LOG = logging.getLogger("kernel_runtime")


def _cache_path(recipe: object) -> Path:
    key = hashlib.sha256(repr(recipe).encode())
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "kernel_runtime"
    return folder / f"{key.hexdigest()[:32]}.bin"


def load_code(recipe: object) -> bytes | None:
    """`recipe` holds all that the code depends on."""
    with contextlib.suppress(OSError):
        stored = _cache_path(recipe).read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    return None


def store_code(recipe: object, code: bytes) -> bytes:
    path = _cache_path(recipe)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(hashlib.sha256(code).digest() + code)
        os.replace(draft.name, path)
    return code


def cached_code(recipe: object, build: Callable[[], bytes], what: str) -> bytes:
    """Of all who miss at once, one builds and the others wait. Each says so, unless `what` is empty."""
    if code := load_code(recipe):
        return code
    path = _cache_path(recipe)
    if what:
        _LOG.warning("Compiling %s into %s. This happens once, and takes up to 20 s.", what, path.parent)
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            held.enter_context(FileLock(path.with_suffix(".lock")))
        return load_code(recipe) or store_code(recipe, build())


# ====================================================================================================
# kernel_runtime/layout.py
# Makes the compiler check a `ctypes.Structure` against the C struct that it mirrors.
# ====================================================================================================

_C_TYPES: dict[object, str] = {
    ctypes.c_int: "int",
    ctypes.c_uint: "unsigned",
    ctypes.c_longlong: "long long",
    ctypes.c_ulonglong: "unsigned long long",
    ctypes.c_float: "float",
    ctypes.c_double: "double",
}
_TRAITS = """
#ifdef __CUDACC_RTC__
#define PLACE_OF(type, field) __INTADDR__(&((type*)0)->field)
#else
#define PLACE_OF __builtin_offsetof
#endif
template <class C, class Python> constexpr bool mirrors = false;
template <class T> constexpr bool mirrors<T, T> = true;
template <class T> constexpr bool mirrors<T*, void> = true;
"""


def layout_assertions(*structs: type[ctypes.Structure]) -> str:
    """C++ that asserts each struct's size, each field's place, and each simple field's type."""
    return f"\nnamespace layout {{{_TRAITS}{''.join(map(_assertions, structs))}}}\n"


def _assertions(fields: type[ctypes.Structure]) -> str:
    struct = fields.__name__
    claims = {struct: f"sizeof({struct}) == {ctypes.sizeof(fields)}"}
    for name, kind, *_ in fields._fields_:
        claim = f"PLACE_OF({struct}, {name}) == {getattr(fields, name).offset}"
        if c_type := "void" if kind is ctypes.c_void_p else _C_TYPES.get(kind):
            claim += f" && mirrors<decltype({struct}::{name}), {c_type}>"
        claims[f"{struct}::{name}"] = claim
    return "".join(f'static_assert({claim}, "{what} differs in Python");\n' for what, claim in claims.items())


# ====================================================================================================
# kernel_runtime/compiler.py
# Compiles CUDA sources with the NVRTC that comes with torch.
# ====================================================================================================

@functools.cache
def _nvrtc() -> ctypes.CDLL:
    name = f"libnvrtc.so.{(torch.version.cuda or '13').partition('.')[0]}"
    wheels = [str(path) for folder in sys.path for path in Path(folder).glob(f"nvidia/*/lib/{name}")]
    for candidate in [*wheels, name]:
        with contextlib.suppress(OSError):
            library = ctypes.CDLL(candidate)
            # NVRTC opens this one by its bare name, which works only once it is loaded.
            for builtins in Path(candidate).parent.glob("libnvrtc-builtins.so.*"):
                ctypes.CDLL(str(builtins))
            return library
    raise RuntimeError(f"Cannot load {name}. Install a CUDA build of torch, or nvidia-cuda-nvrtc.")


def _version() -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _nvrtc().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def has_nvrtc() -> bool:
    with contextlib.suppress(RuntimeError):
        return bool(_nvrtc())
    return False


def _strings(texts: Sequence[str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


def _read(program: ctypes.c_void_p, part: str) -> bytes:
    size = ctypes.c_size_t()
    getattr(_nvrtc(), f"nvrtcGet{part}Size")(program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    getattr(_nvrtc(), f"nvrtcGet{part}")(program, buffer)
    return buffer.raw


def compile_cubin(file: str, options: Sequence[str], *, sources: Sources) -> tuple[bytes, str]:
    """The machine code of one source file, and what the compiler said."""
    program = ctypes.c_void_p()
    headers = _strings(list(sources.values())), _strings(list(sources))
    _nvrtc().nvrtcCreateProgram(
        ctypes.byref(program), sources[file].encode(), file.encode(), len(sources), *headers
    )
    try:
        status = _nvrtc().nvrtcCompileProgram(program, len(options), _strings(options))
        log = _read(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise RuntimeError(f"NVRTC could not compile {file} with {' '.join(options)}:\n{log}")
        return _read(program, "CUBIN"), log
    finally:
        _nvrtc().nvrtcDestroyProgram(ctypes.byref(program))


def compiler_options(architecture: str, defines: Defines) -> list[str]:
    macros = [f"-D{name}={value}" for name, value in defines.items()]
    return [f"--gpu-architecture={architecture}", "--std=c++17", "-default-device", "-lineinfo", *macros]


def cached_cubin(file: str, options: Sequence[str], *, sources: Sources) -> bytes:
    """The same machine code, from the cache. It is keyed by only the sources that the file reaches."""
    settings = (flag.removeprefix("-D") for flag in options if flag.startswith(("-D", "--gpu")))
    return cached_code(
        (reached(file, sources), list(options), _version()),
        lambda: compile_cubin(file, options, sources=sources)[0],
        f"{file} ({' '.join(settings).removeprefix('--gpu-architecture=')})",
    )


class Build(NamedTuple):
    """One run of the compiler. The driver, the warm-up and the tests all make theirs with `of`."""

    file: str
    options: list[str]
    sources: Sources

    @staticmethod
    def of(
        file: str, sources: Sources, architecture: str, defines: Defines, fields: type[ctypes.Structure]
    ) -> "Build":
        files = reached(file, sources) | {file: sources[file] + layout_assertions(fields)}
        return Build(file, compiler_options(architecture, defines), files)

    def cubin(self) -> bytes:
        return cached_cubin(self.file, self.options, sources=self.sources)

    def check(self) -> None:
        """Raises what the compiler's front end finds, which is quick. Before 12.9, NVRTC compiles it all."""
        options = self.options + ["--fdevice-syntax-only"] * (_version() >= (12, 9))

        def passed() -> bytes:
            compile_cubin(self.file, options, sources=self.sources)
            return b"valid"

        cached_code((self, "check"), passed, "")


# ====================================================================================================
# kernel_runtime/driver.py
# Loads and launches kernels through the CUDA driver, at a few microseconds a launch.
# ====================================================================================================

_SHARED_OPT_IN, _DYNAMIC_SHARED_SIZE, _SHARED_PER_SM = 97, 8, 81  # the driver's attribute numbers


class LaunchConfig(ctypes.Structure):
    """The driver's CUlaunchConfig."""

    _fields_ = (
        *fields_of(ctypes.c_uint, "blocks grid_y grid_z threads block_y block_z shared_bytes"),
        *fields_of(ctypes.c_void_p, "queue attributes"),
        ("attribute_count", ctypes.c_uint),
    )


@functools.cache
def _libcuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(function: str, *arguments: Any) -> None:
    if status := getattr(_libcuda(), function)(*arguments):
        text = ctypes.c_char_p()
        _libcuda().cuGetErrorString(status, ctypes.byref(text))
        raise RuntimeError(f"{function} failed: {(text.value or b'unknown error').decode()} ({status}).")


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _allocator(index: int, is_only_gpu: bool) -> Allocate:
    """Inductor's way to a new tensor skips the dispatcher, but it knows only the current device."""
    quick = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)
    if quick and is_only_gpu:
        return quick
    device = torch.device("cuda", index)
    return lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device=device)


class Gpu:
    """One card, with the kernels in `sources`."""

    def __init__(self, index: int, sources: Sources) -> None:
        card = torch.cuda.get_device_properties(index)
        if card.major < 8:
            raise RuntimeError(f"{card.name} is sm_{card.major}{card.minor}, and these kernels need sm_80.")
        self.architecture = f"sm_{card.major}{card.minor}"
        self._sources = sources
        self._starts_early = card.major >= 9
        self._handle, self._context = ctypes.c_int(), ctypes.c_void_p()
        _call("cuInit", 0)
        _call("cuDeviceGet", ctypes.byref(self._handle), index)
        _call("cuDevicePrimaryCtxRetain", ctypes.byref(self._context), self._handle)
        self.sm_count: int = card.multi_processor_count
        self.shared_per_block = self._attribute(_SHARED_OPT_IN)
        self.shared_per_sm = self._attribute(_SHARED_PER_SM)
        self.is_only_gpu = torch.cuda.device_count() == 1
        self.empty = _allocator(index, self.is_only_gpu)
        self._kernels: dict[tuple[object, ...], Kernel] = {}

    def kernel(self, file: str, name: str, defines: Defines, fields: type[ctypes.Structure]) -> Kernel:
        if (key := (file, name, *defines.items())) not in self._kernels:
            cubin = Build.of(file, self._sources, self.architecture, defines, fields).cubin()
            self._kernels[key] = self.load(cubin, name, defines)
        return self._kernels[key]

    def load(self, cubin: bytes, name: str, defines: Defines) -> Kernel:
        module, function = ctypes.c_void_p(), ctypes.c_void_p()
        shared = defines.get("SHARED_BYTES", 0)
        self._in_context("cuModuleLoadData", ctypes.byref(module), cubin)
        self._in_context("cuModuleGetFunction", ctypes.byref(function), module, name.encode())
        self._in_context("cuFuncSetAttribute", function, _DYNAMIC_SHARED_SIZE, shared)
        return self._launcher(function, 32 * defines["WARPS"], shared)

    def zero(self, address: int, words: int, queue: int) -> None:
        arguments = ctypes.c_void_p(address), 0, ctypes.c_size_t(words), ctypes.c_void_p(queue)
        # Unlike a launch, this need not fail when another device is current.
        if not self.is_only_gpu or _libcuda().cuMemsetD32Async(*arguments):
            self._in_context("cuMemsetD32Async", *arguments)

    def _launcher(self, function: ctypes.c_void_p, threads: int, shared: int) -> Kernel:
        config, parameters = LaunchConfig(0, 1, 1, threads, 1, 1, shared), (ctypes.c_void_p * 1)()
        arguments = ctypes.byref(config), function, parameters, None
        send, lock = _libcuda().cuLaunchKernelEx, threading.Lock()

        def launch(blocks: int, queue: int, job: ctypes.Structure) -> None:
            with lock:
                config.blocks, config.queue, parameters[0] = blocks, queue, ctypes.addressof(job)
                if send(*arguments):  # perhaps another device is current, or none
                    self._in_context("cuLaunchKernelEx", *arguments)

        return Kernel(launch, (_address(send), _address(function)), shared, self._starts_early, threads)

    def _attribute(self, number: int) -> int:
        value = ctypes.c_int()
        _call("cuDeviceGetAttribute", ctypes.byref(value), number, self._handle)
        return value.value

    def _in_context(self, function: str, *arguments: Any) -> None:
        _call("cuCtxPushCurrent_v2", self._context)
        try:
            _call(function, *arguments)
        finally:
            _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


# ====================================================================================================
# kernel_runtime/warm_up.py
# Fills the compile cache ahead of the first call, on all cores, with or without a GPU.
# ====================================================================================================

# The SMs of each architecture's usual card, and the KiB of shared memory in one.
CARDS = {
    "sm_80": (108, 164),
    "sm_86": (84, 100),
    "sm_89": (128, 100),
    "sm_90": (132, 228),
    "sm_100": (148, 228),
    "sm_103": (148, 228),
    "sm_120": (170, 100),
}


class Planner:
    """A `Device` that only notes which kernels it is asked for."""

    def __init__(self, sources: Sources, architecture: str, card: Device | None = None) -> None:
        if card:
            self.sm_count, self.shared_per_sm = card.sm_count, card.shared_per_sm
        else:
            self.sm_count, self.shared_per_sm = CARDS[architecture][0], 1024 * CARDS[architecture][1]
        self.shared_per_block = self.shared_per_sm - RESERVED_SHARED
        self.is_only_gpu = True
        self.empty: Allocate = lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype)
        self.builds: list[Build] = []
        self._sources, self._architecture = sources, architecture

    def kernel(self, file: str, name: str, defines: Defines, fields: type[ctypes.Structure]) -> Kernel:
        if (build := Build.of(file, self._sources, self._architecture, defines, fields)) not in self.builds:
            self.builds.append(build)
        return Kernel(lambda *arguments: None, (0, 0), 0)

    def zero(self, address: int, words: int, queue: int) -> None: ...


def side_by_side(*jobs: Callable[[], object]) -> None:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for running in [pool.submit(job) for job in jobs]:
            running.result()


def _architectures() -> list[str]:
    """Asking for a card's capability makes no context, so it disturbs nobody who is using the card."""
    numbers = [torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())]
    named = re.findall(r"(\d+)\.(\d)", os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
    return sorted(CARDS.keys() & {f"sm_{major}{minor}" for major, minor in numbers or named})


def fill_cache(
    sources: Sources,
    needed: Callable[[Device], object],
    every: Callable[[Device], object],
    *also: Callable[[], object],
) -> None:
    """For an entry's `__main__`. `needed` and `every` each ask a device for kernels, the largest first.

    With a GPU, or else a card named in TORCH_CUDA_ARCH_LIST, this compiles what is `needed` (`every` kernel
    if WARM_UP is "all") and runs `also` beside it. With neither, it checks that `every` kernel is valid CUDA.
    """
    planners = [Planner(sources, name) for name in _architectures()]
    for planner in planners:
        (every if os.environ.get("WARM_UP") == "all" else needed)(planner)
    if planners:
        side_by_side(*(build.cubin for planner in planners for build in planner.builds), *also)
    elif has_nvrtc():
        every(planner := Planner(sources, "sm_90"))
        side_by_side(*(build.check for build in planner.builds))
    else:
        print("The CUDA sources were not checked, because NVRTC is not installed.")


# ====================================================================================================
# batched_qr/routes.py
# Chooses a GPU route from the sizes alone. Whatever depends on the data is decided on the device.
# ====================================================================================================

def make_route(
    device: Device, batch: int, m: int, n: int, contest: bool, spread: int = 0
) -> TinyRoute | BlockedRoute:
    if max(m, n) <= TINY_SIDE:
        return TinyRoute(device, batch, m, n)
    return BlockedRoute(device, batch, m, n, contest_limits(min(m, n)) if contest else Limits(), spread)


@functools.cache
def gpu(index: int) -> Gpu:
    return Gpu(index, SOURCES)


@functools.lru_cache(maxsize=256)
def gpu_route(
    index: int, shape: tuple[int, int, int], contest: bool, spread: int = 0
) -> TinyRoute | BlockedRoute:
    """A route holds sizes and compiled code: no memory on the device, and nothing of any input."""
    return make_route(gpu(index), *shape, contest, spread)


def ask_for_every_kernel(device: Device) -> None:
    for defines in reversed(list(usual_defines(device))):  # the largest take longest to compile
        factor_kernel(device, defines)
        form_q_kernel(device, defines)
    for side in 32, TINY_SIDE:
        tiny_kernel(device, side)
        tiny_q_kernel(device, side)
    clear_kernel(device)


def warm_up(device: Gpu) -> None:
    """Compiles every kernel that is not in the cache, side by side, and loads them all."""
    ask_for_every_kernel(planner := Planner(SOURCES, device.architecture, device))
    side_by_side(*(build.cubin for build in planner.builds))
    ask_for_every_kernel(device)


# ====================================================================================================
# kernel_runtime/extension.py
# Builds a Python extension in C++ against torch, for a caller whose steps in Python would take too long.
# ====================================================================================================

_BUILD_SECONDS = 60


def _build_command(file: str, flags: Sequence[str]) -> list[str]:
    root = Path(torch.__file__).parent
    return [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", file, "-o", "out.so", *flags),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-I{folder}" for folder in (root / "include", sysconfig.get_path("include"))),
        f"-L{root / 'lib'}",
        *(f"-l{name}" for name in ("c10", "torch_cpu", "torch_python")),
    ]


def build_extension(file: str, sources: Sources, flags: Sequence[str] = ()) -> bytes:
    """The shared library, from the cache if it is there. Raises OSError if it cannot be built."""
    command, files = _build_command(file, flags), reached(file, sources)
    recipe = files, command, torch.__version__, torch.version.git_version, sysconfig.get_config_var("SOABI")
    return cached_code(recipe, lambda: _run_compiler(command, files), file)


def _run_compiler(command: list[str], files: Sources) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_BUILD_SECONDS)
        except subprocess.TimeoutExpired as error:
            raise OSError(str(error)) from None
        if done.returncode:
            raise OSError(f"{command[0]} failed: {done.stderr.decode(errors='replace')[:500]}")
        return Path(folder, "out.so").read_bytes()


def load_extension(name: str, code: bytes) -> ModuleType:
    """`code` is a shared library that defines PyInit_NAME."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, f"{name}.so")
        library.write_bytes(code)
        spec = importlib.util.spec_from_file_location(name, library)
        assert spec
        return importlib.util.module_from_spec(spec)


# ====================================================================================================
# kernel_runtime/shortcut.py
# Makes a kernel's calls from C++. Python takes longer than a small kernel, and delays a large one.
#
# The extension, cpp/shortcut.cpp, is built at first use. Where that fails, the calls stay in Python.
# ====================================================================================================

_MOST_PLANS, _MOST_STEPS, _MOST_WORDS = 32, 3, 28
_CPP = {
    'shortcut.cpp': r"""// A Python extension that makes a whole call from a plan: it checks the input, allocates and launches.
// DEVICE_TYPE is kCUDA, or kCPU for the tests.
#include <Python.h>

#include <ATen/core/TensorBase.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <span>

// From torch/csrc/autograd/python_variable.h, which would make this file take nine times as long to compile.
extern PyObject* THPVariableClass;
PyObject* THPVariable_Wrap(const at::TensorBase&);
[[gnu::weak]] PyObject* THPVariable_Wrap(at::TensorBase&&);

namespace {

// The driver's CUlaunchAttribute for a programmatic dependent launch: the kernel may start before the one ahead of
// it has ended, and waits for that itself.
constexpr struct {
  int number = 6;
  alignas(8) int value[16] = {1};
} EARLY_START;

// The driver's CUlaunchConfig.
struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
  void* queue;
  const void* attributes;
  unsigned attribute_count;
};

constexpr int MOST_STEPS = 3, MOST_WORDS = 28;

// One launch. To each word of the kernel's argument the call adds a base, by its number in calls.py.
struct Step {
  int (*launch)(const LaunchConfig*, void* function, void** arguments, void** extra);
  void* function;
  unsigned blocks, threads, shared_bytes, starts_early, words;
  unsigned char bases[MOST_WORDS];
  unsigned long long job[MOST_WORDS];
};

// An output. One that is not wanted has no axes.
struct Layout {
  int64_t sizes[3], strides[3];
  long long axes, floats;
};

// The call for one shape on one device. shortcut.py fills it in.
struct Plan {
  int64_t sizes[3];
  long long scratch_bytes;
  int device, is_only_device, takes_views, step_count;
  Layout outputs[2];
  Step steps[MOST_STEPS];
};

PyObject* impl_name;

// Null unless this is a plain, dense FP32 tensor with three axes, in memory that torch allocated.
const c10::TensorImpl* plain_tensor(PyObject* object) {
  if (reinterpret_cast<PyObject*>(Py_TYPE(object)) != THPVariableClass) return nullptr;
  PyObject* address = PyObject_GetAttr(object, impl_name);
  if (!address) return PyErr_Clear(), nullptr;
  const auto* a = static_cast<const c10::TensorImpl*>(PyLong_AsVoidPtr(address));
  Py_DECREF(address);
  const bool plain = a->layout() == c10::kStrided && a->has_storage() && !a->is_nested() && !a->is_neg();
  return plain && a->storage().allocator() && a->dtype().Match<float>() && a->dim() == 3 ? a : nullptr;
}

const Plan* plan_for(const c10::TensorImpl& a, std::span<const Plan> plans) {
  if (a.device().type() != c10::DEVICE_TYPE) return nullptr;
  for (const Plan& plan : plans)
    if (a.sizes().equals(plan.sizes) && plan.device == a.device().index())
      return plan.takes_views || (a.is_contiguous() && intptr_t(a.data()) % 16 == 0) ? &plan : nullptr;
  return nullptr;
}

// Returns whether the driver took it. The allocator knows the order of the queue, so the scratch memory may be
// given back as soon as the kernels are queued.
bool enqueue(const Plan& plan, const c10::TensorImpl& a, const float* first, const float* second) {
  const c10::DataPtr scratch = plan.scratch_bytes ? a.storage().allocator()->allocate(plan.scratch_bytes) : c10::DataPtr();
  const auto strides = a.strides();
  const int64_t bases[] = {0, intptr_t(a.data()), intptr_t(first), intptr_t(second), intptr_t(scratch.get()),
                           strides[0], strides[1], strides[2]};
  PyThreadState* thread = PyEval_SaveThread();  // the driver waits if the queue is full
  const bool taken = std::all_of(plan.steps, plan.steps + plan.step_count, [&](const Step& step) {
    unsigned long long job[MOST_WORDS];
    for (unsigned i = 0; i < step.words; ++i) job[i] = step.job[i] + bases[step.bases[i]];
    const LaunchConfig config = {{step.blocks, 1, 1}, {step.threads, 1, 1}, step.shared_bytes,
                                 nullptr, &EARLY_START, step.starts_early};
    void* arguments[] = {job};
    return step.launch(&config, step.function, arguments, nullptr) == 0;
  });
  PyEval_RestoreThread(thread);
  return taken;
}

// Moving spares a round of reference counting, where torch is new enough to allow it.
PyObject* wrap(at::TensorBase&& tensor) {
  PyObject* (*by_moving)(at::TensorBase&&) = THPVariable_Wrap;
  return by_moving ? by_moving(std::move(tensor)) : THPVariable_Wrap(tensor);
}

PyObject* pair_of(at::TensorBase&& one, at::TensorBase&& other) {
  PyObject *first = wrap(std::move(one)), *second = first ? wrap(std::move(other)) : nullptr;
  PyObject* pair = second ? PyTuple_Pack(2, first, second) : nullptr;
  Py_XDECREF(first);
  Py_XDECREF(second);
  return pair;
}

at::TensorBase tensor_in(c10::Storage storage, int64_t offset, const Layout& layout) {
  const c10::IntArrayRef sizes(layout.sizes, layout.axes), strides(layout.strides, layout.axes);
  const c10::DispatchKeySet keys(c10::computeDispatchKey(c10::kFloat, c10::kStrided, storage.device()));
  const auto type = caffe2::TypeMeta::Make<float>();
  auto tensor = at::detail::make_tensor_base<c10::TensorImpl>(std::move(storage), keys, type);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  return tensor;
}

// Both outputs lie in one allocation, because a second would make the host slower than a small kernel.
PyObject* follow(const Plan& plan, const c10::TensorImpl& a) {
  const auto& [first, second] = plan.outputs;
  const c10::OptionalDeviceGuard guard(plan.is_only_device ? std::nullopt : std::optional(a.device()));
  c10::Storage storage({}, sizeof(float) * (first.floats + second.floats), a.storage().allocator(), true);
  float* out = static_cast<float*>(storage.mutable_data());
  if (!enqueue(plan, a, out, out + first.floats)) Py_RETURN_NONE;
  at::TensorBase tensor = tensor_in(storage, 0, first);
  if (!second.axes) return wrap(std::move(tensor));
  return pair_of(std::move(tensor), tensor_in(std::move(storage), first.floats, second));
}

// The outputs, or None to leave the call to Python, which also reports whatever went wrong.
PyObject* run(PyObject* table, PyObject* object) {
  const std::span plans(reinterpret_cast<const Plan*>(PyBytes_AS_STRING(table)), Py_SIZE(table) / sizeof(Plan));
  try {
    if (const c10::TensorImpl* a = plain_tensor(object))
      if (const Plan* plan = plan_for(*a, plans)) return follow(*plan, *a);
  } catch (const std::exception&) {
    PyErr_Clear();
  }
  Py_RETURN_NONE;
}

// The function `run` for these plans, which come as bytes.
PyObject* bind(PyObject*, PyObject* table) {
  static PyMethodDef method = {"run", run, METH_O};
  return PyBytes_Size(table) < 0 ? nullptr : PyCFunction_New(&method, table);
}

}  // namespace

PyMODINIT_FUNC PyInit_kernel_shortcut() {
  static PyMethodDef methods[] = {{"bind", bind, METH_O}, {}};
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "kernel_shortcut", nullptr, -1, methods};
  impl_name = PyUnicode_InternFromString("_cdata");
  return impl_name ? PyModule_Create(&module) : nullptr;
}
""",
}


class Route(Protocol):
    def call(self) -> Call: ...


class Step(ctypes.Structure):
    """See cpp/shortcut.cpp, as for the next two."""

    _fields_ = (
        *fields_of(ctypes.c_void_p, "launch function"),
        *fields_of(ctypes.c_uint, "blocks threads shared_bytes starts_early words"),
        ("bases", ctypes.c_ubyte * _MOST_WORDS),
        ("job", ctypes.c_ulonglong * _MOST_WORDS),
    )


class Layout(ctypes.Structure):
    _fields_ = (*fields_of(ctypes.c_int64 * 3, "sizes strides"), *fields_of(ctypes.c_longlong, "axes floats"))


class Plan(ctypes.Structure):
    _fields_ = (
        ("sizes", ctypes.c_int64 * 3),
        ("scratch_bytes", ctypes.c_longlong),
        *fields_of(ctypes.c_int, "device is_only_device takes_views step_count"),
        ("outputs", Layout * 2),
        ("steps", Step * _MOST_STEPS),
    )


def _step(launch: Launch) -> Step:
    kernel, job = launch.kernel, memoryview(bytes(launch.job)).cast("Q")
    step = Step(*kernel.addresses, launch.blocks, kernel.threads, kernel.shared_bytes, kernel.starts_early)
    step.words, step.job[: len(job)] = len(job), job
    for name, base in launch.bases.items():
        step.bases[getattr(type(launch.job), name).offset // 8] = base
    return step


def _plan(call: Call, index: int) -> Plan:
    steps = tuple(map(_step, call.launches))
    outputs = tuple(Layout(*out, len(out.shape), out.shape[0] * out.strides[0]) for out in call.outputs)
    settings = index, call.device.is_only_gpu, call.takes_views, len(steps)
    return Plan(call.shape, call.scratch_bytes, *settings, outputs, steps)


def prepare_shortcut(kind: str = "cuda") -> ModuleType | None:
    sources = {"shortcut.cpp": _CPP["shortcut.cpp"] + layout_assertions(Step, Layout, Plan)}
    try:
        code = build_extension("shortcut.cpp", sources, [f"-DDEVICE_TYPE=k{kind.upper()}"])
        return load_extension("kernel_shortcut", code)
    except (OSError, ImportError, ValueError) as error:
        warnings.warn(f"Calls will be slower, without their C++ caller: {error}", stacklevel=2)
        return None


class Shortcut:
    """`run(a)` launches on the default queue, and gives the outputs, or None if it has no plan for `a`."""

    def __init__(self) -> None:
        self.run: Callable[[torch.Tensor], Any] = lambda a: None
        self._extension: ModuleType | None = None
        self._failed = False
        self._plans: dict[tuple[torch.device, Route], bytes] = {}  # the newest first

    def learn(self, where: torch.device, route: Route) -> None:
        if self._failed or (where, route) in self._plans:
            return
        self._extension = self._extension or prepare_shortcut(where.type)
        if not self._extension:
            self._failed = True
            return
        plan = bytes(_plan(route.call(), -1 if where.index is None else where.index))
        self._plans = dict([((where, route), plan), *self._plans.items()][:_MOST_PLANS])
        self.run = self._extension.bind(b"".join(self._plans.values()))


# ====================================================================================================
# batched_qr/entry.py
# The contest's entry point.
# ====================================================================================================

_SHORTCUT = Shortcut()


def custom_kernel(data: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """(H, tau) of a (batch, n, n) FP32 tensor, as `torch.geqrf` defines them, on the default queue."""
    if result := _SHORTCUT.run(data):
        return result
    if data.dtype is not torch.float32 or data.ndim != 3:
        raise TypeError(f"Expected a 3-dimensional float32 tensor, not {data.dtype} {list(data.shape)}.")
    if not (data.is_cuda and data.numel()):
        return cpu_geqrf(data)
    route = gpu_route(data.get_device(), data.shape, True)
    _SHORTCUT.learn(data.device, route)
    return _SHORTCUT.run(data) or route.geqrf(data.resolve_neg(), 0)


def ask_for_contest_kernels(device: Device) -> None:
    """The contest's tests have other batch sizes than its benchmarks, but need no other kernels."""
    for batch, n in (2, 4096), (8, 2048), (60, 1024), (640, 512), (40, 352), (40, 176), (20, 32):
        make_route(device, batch, n, n, True).call()


if __name__ == "__main__":
    fill_cache(SOURCES, ask_for_contest_kernels, ask_for_every_kernel, prepare_shortcut)
