#!POPCORN leaderboard cholesky
#!POPCORN gpu B200
# Packed from kernel/ by autoresearch. Edit the sources there, not this file.

import contextlib
import ctypes
import functools
import hashlib
import importlib.util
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
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from functools import partial
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import torch
from filelock import FileLock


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
# kernel/chain.py
# A call as a chain of kernels with one argument.
# ====================================================================================================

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


# ====================================================================================================
# kernel/blocked.py
# The routes above n = 128: an FP16 attempt that measures its residual, and a redo where it is large.
# ====================================================================================================

_TILE, _BLOCK_BYTES, _STAGE_BYTES = 128, 512, 16384
_MOST_STAGES = 4  # more would take from L1, which holds the loads in flight
_GROUP = 24  # matrices that advance together, if there are more tasks than SMs


class BlockedJob(ctypes.Structure):
    """See cuda/tile_job.cuh."""

    _fields_ = (
        *fields_of(ctypes.c_void_p, "a l scratch halves products"),
        *fields_of(ctypes.c_longlong, "redo_at sums_at verdicts_at packets_at slabs_at"),
        *fields_of(ctypes.c_int, "batch n tiles group first last"),
        ("residual_unit", ctypes.c_float),
    )


def residual_limit(n: int) -> float:
    """The contest's tolerance, less a tenth. The cap keeps a clearly indefinite matrix from passing."""
    return min(0.9 * 20 * n * 2.0**-23, 1e-3)


def _blocked_kernel(device: Device, n: int, split: bool, panels: bool) -> Kernel:
    fixed = (67 if split else 72) * 1024
    stages = min((device.shared_per_block - fixed) // _STAGE_BYTES, _MOST_STAGES)
    defines = {"SPLIT": split, "WHOLE": n % _TILE == 0, "ALIGNED": n % 4 == 0, "PANELS": panels}
    sizes = {"WARPS": 10, "STAGES": stages, "SHARED_BYTES": fixed + stages * _STAGE_BYTES}
    return device.kernel("blocked.cu", "blocked", {k: int(v) for k, v in defines.items()} | sizes, BlockedJob)


def _job_and_links(device: Device, batch: int, n: int, panels: bool) -> tuple[BlockedJob, list[Link], int]:
    """The argument, the launches that clear, attempt and redo, and the words of scratch."""
    tiles = -(-n // _TILE)
    under = tiles * (tiles - 1) // 2
    tasks = batch * (under + 1)
    job = BlockedJob(batch=batch, n=n, tiles=tiles, last=tiles, residual_unit=4 / residual_limit(n))
    job.group = batch if tasks <= device.sm_count else min(batch, _GROUP)
    counters = 4 * (tiles + 32 + batch * tiles)
    sizes = [counters, counters, 8 * batch * tiles * _TILE, 8 * batch]
    sizes += [batch * tiles * 8 * 18 * _BLOCK_BYTES, batch * under * 8 * 16 * _BLOCK_BYTES]
    *starts, end = accumulate(size + -size % 512 for size in sizes)
    job.redo_at, job.sums_at, job.verdicts_at, job.packets_at, job.slabs_at = starts
    clear = device.kernel("blocked_clear.cu", "blocked_clear", {"WARPS": 16}, BlockedJob)
    links = [
        (clear, min(-(-job.packets_at // 32768), device.sm_count)),
        (_blocked_kernel(device, n, False, panels), min(tasks, device.sm_count)),
        (_blocked_kernel(device, n, True, False), min(tasks, device.sm_count)),
    ]
    return job, links, end // 4


def blocked_chain(device: Device, batch: int, n: int) -> Chain:
    return Chain(device, *_job_and_links(device, batch, n, panels=False))


class PanelChain(Chain):
    """The attempt is a launch for each panel of `width` tiles, after a library product of those before."""

    def __init__(self, device: Device, batch: int, n: int, width: int) -> None:
        super().__init__(device, *_job_and_links(device, batch, n, panels=True))
        self._width = width

    def _enqueue(self, a: torch.Tensor, job: BlockedJob) -> None:
        clear, attempt, redo = (partial(kernel.launch, blocks, 0) for kernel, blocks in self._links)
        halves = a.new_empty((job.batch, _TILE * job.tiles, _TILE * job.tiles), dtype=torch.float16)
        job.halves = halves.data_ptr()
        clear(job)
        for first in range(0, job.tiles, self._width):
            job.first, job.last = first, min(first + self._width, job.tiles)
            if first:
                left = halves[:, _TILE * first :, : _TILE * first]
                products = torch.bmm(left, left[:, : _TILE * self._width].mT, out_dtype=torch.float32)
                job.products = products.data_ptr()
            attempt(job)
        job.first = 0
        redo(job)


# ====================================================================================================
# kernel/small.py
# The route for n up to 128: one launch, of cuda/small_rows.cu up to 32 and of cuda/small_tiles.cu above.
# ====================================================================================================

SIDES = 32, 64, 128

# For each side: a thread block's warps, the blocks on an SM, and the tiles that a warp updates together.
_TILE_SHAPES = {64: (2, 8, 2), 128: (8, 2, 4)}


class SmallJob(ctypes.Structure):
    """See cuda/small_panel.cuh."""

    _fields_ = (*fields_of(ctypes.c_void_p, "a l scratch"), *fields_of(ctypes.c_int, "batch n"))


def small_chain(device: Device, batch: int, n: int) -> Chain:
    side = min(side for side in SIDES if side >= n)
    defines = {"SIDE": side, "WHOLE": int(n == side)}
    if side in _TILE_SHAPES:
        warps, resident, group = _TILE_SHAPES[side]
        defines |= {"WARPS": warps, "RESIDENT": resident, "GROUP": group}
        defines["SHARED_BYTES"] = 32 * side + 128 * (side + 8 * group + 2)
        link = device.kernel("small_tiles.cu", "small_tiles", defines, SmallJob), batch
    else:
        defines |= {"WARPS": 1, "SHARED_BYTES": 16 * (side * (side + 4) + 4)}
        link = device.kernel("small_rows.cu", "small_rows", defines, SmallJob), -(-batch // 4)
    return Chain(device, SmallJob(batch=batch, n=n), [link])


# ====================================================================================================
# kernel_runtime/headers.py
# The general CUDA headers, and which files a source includes.
# ====================================================================================================

Sources = Mapping[str, str]  # texts by bare file name, as `#include "NAME"` asks for them


def read_folder(folder: Path) -> dict[str, str]:
    return {path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.c*")}


HEADERS = {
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
# kernel/sources.py
# The CUDA sources, by file name.
# ====================================================================================================

_OWN = {
    'blocked.cu': r"""// Left-looking Cholesky factorisation of a batch in tiles of 128 x 128, in one launch. Start with tile_task.cuh.
#include "tile_clerk.cuh"
#include "tile_fetcher.cuh"
#include "tile_worker.cuh"

DEVICE bool all_attempts_stand(const BlockedJob& job) {
  bool stand = true;
  for (int matrix = thread_id(); matrix < job.batch; matrix += 32 * WARPS) stand &= job.verdicts()[matrix].stands();
  return __syncthreads_and(stand);
}

DEVICE void set_up_shared() {
  Shared& s = shared();
  const int lane = lane_id();
  if (warp_id() == 0 && lane < STAGES) s.full[lane].expect(1), s.empty[lane].expect(WORKERS);
  if (warp_id() == 1 && lane < BLOCKS) s.column_solved[lane].expect(BLOCKS - lane);
  if (warp_id() == 2 && lane < BLOCKS) s.desks[lane & 1].stored[lane / 2].expect(WORKERS);
  if (warp_id() == 3 && lane < 2) s.desks[lane].ready.expect(1), s.desks[lane].done.expect(WORKERS), s.desks[lane].closed.expect(1);
  if (warp_id() == 4 && lane == 0) s.nearly_factored.expect(1);
  if (warp_id() == 5) s.board.set_up();
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, 1) blocked(const __grid_constant__ BlockedJob job) {
  hold_ids();
  set_up_shared();
  await_kernel_ahead();
  if (SPLIT && all_attempts_stand(job)) return;
  if (warp_id() == FETCHER) Fetcher{job}.run();
  else if (warp_id() == CLERK) run_clerk(job);
  else run_worker(job);
}
""",
    'blocked_clear.cu': r"""// Zeroes the blocked route's counters and sums. Unlike a memset, it lets the next kernel start early.
#include "tile_job.cuh"

extern "C" __global__ void __launch_bounds__(32 * WARPS) blocked_clear(const BlockedJob job) {
  await_kernel_ahead();
  uint4 *end = reinterpret_cast<uint4*>(job.packets()), *at = reinterpret_cast<uint4*>(job.scratch);
  for (at += blockIdx.x * 32 * WARPS + thread_id(); at < end; at += gridDim.x * 32 * WARPS) *at = uint4{};
}
""",
    'small_panel.cuh': r"""// What the two kernels for small matrices share: their argument, and the factoring of eight columns in FP32.
//
// SIDE is the largest n that a build takes. WHOLE says that n is SIDE and that A is aligned to 16 bytes.
// Otherwise the matrix is filled up with the identity.
#pragma once
#include "numbers.cuh"

struct SmallJob {
  const float* a;
  float* l;
  void* scratch;  // not used
  int batch, n;
};

constexpr int WIDTH = 8;  // of a panel

DEVICE float entry_or_identity(const float* a, int n, int row, int column) {
  return row < n && column <= row ? a[row * n + column] : float(row == column);
}

// The square at the top of a panel. Every thread factors all of it, which is quicker than passing pivots around.
// A pivot that is not positive makes its own entry of L NaN, and with it all that follows.
struct Corner {
  float l[WIDTH][WIDTH];  // with reciprocals on the diagonal

  DEVICE Corner(const float* rows, int pitch) {
    UNROLL for (int i = 0; i < WIDTH; ++i) load_floats(l[i], rows + i * pitch);
    UNROLL for (int j = 0; j < WIDTH; ++j) {
      l[j][j] = rsqrtf(l[j][j]);  // which takes subnormal numbers too
      UNROLL for (int i = j + 1; i < WIDTH; ++i) {
        l[i][j] *= l[j][j];
        UNROLL for (int k = j + 1; k <= i; ++k) l[i][k] = fmaf(-l[i][j], l[k][j], l[i][k]);
      }
    }
  }

  // Turns row `row` of the panel into that of L. It may be one of the corner's own.
  DEVICE void solve(float (&x)[WIDTH], int row) const {
    UNROLL for (int j = 0; j < WIDTH; ++j) {
      x[j] = j <= row ? x[j] * l[j][j] : 0.f;
      UNROLL for (int k = j + 1; k < WIDTH; ++k) x[k] = fmaf(-x[j], l[k][j], x[k]);
    }
  }
};
""",
    'small_rows.cu': r"""// Cholesky of matrices up to 32 x 32, in FP32. Eight lanes share a matrix, and each holds every eighth row.
#include "small_panel.cuh"

constexpr int PANELS = SIDE / WIDTH;
constexpr int PITCH = SIDE + 4;  // so that eight rows lie in different banks
constexpr int MATRICES = 32 / WIDTH;  // of a warp

struct alignas(16) Matrix {
  float at[SIDE][PITCH];
  float padding[4];  // the same for the four matrices
};
struct Shared { Matrix matrices[WARPS][MATRICES]; };
static_assert(sizeof(Shared) == SHARED_BYTES, "the launcher must ask for this much");

// The whole warp moves one matrix. Of A it needs only the lower triangle.
DEVICE void fetch(Matrix& to, const float* a, int n, int lane) {
  if (WHOLE) {
    UNROLL for (int row = lane / 8, i = 0; i < SIDE / 4; ++i, row += 4)
      if (lane % 8 <= i) copy_async_or_zero(reinterpret_cast<float4*>(&to.at[row][lane % 8 * 4]), a + 128 * i + 4 * lane, true);
  } else {
    for (int row = 0; row < SIDE; ++row) to.at[row][lane] = entry_or_identity(a, n, row, lane);
  }
}

DEVICE void put(float* l, const Matrix& from, int n, int lane) {
  if (WHOLE) {
    UNROLL for (int row = lane / 8, i = 0; i < SIDE / 4; ++i, row += 4) {
      float x[4] = {};
      if (lane % 8 <= i) load_floats(x, &from.at[row][lane % 8 * 4]);
      store_floats(l + 128 * i + 4 * lane, x);
    }
  } else {
    for (int row = 0; row < n && lane < n; ++row) l[row * n + lane] = lane <= row ? from.at[row][lane] : 0.f;
  }
}

// Left-looking and in place. x[s][p] is the part of row 8s + own that lies in panel p.
DEVICE void factor(Matrix& matrix, int own) {
  float x[PANELS][PANELS][WIDTH];
  UNROLL for (int p = 0; p < PANELS; ++p) {
    const int first = WIDTH * p;
    UNROLL for (int s = p; s < PANELS; ++s) load_floats(x[s][p], &matrix.at[WIDTH * s + own][first]);
    UNROLL for (int q = 0; q < p; ++q)
      UNROLL for (int j = 0; j < WIDTH; ++j) {
        float above[WIDTH];
        load_floats(above, &matrix.at[first + j][WIDTH * q]);
        UNROLL for (int k = 0; k < WIDTH; ++k)
          UNROLL for (int s = p; s < PANELS; ++s) x[s][p][j] = fmaf(-x[s][q][k], above[k], x[s][p][j]);
      }
    if (p) store_floats(&matrix.at[first + own][first], x[p][p]);
    __syncwarp();
    const Corner corner(&matrix.at[first][first], PITCH);
    __syncwarp();
    UNROLL for (int s = p; s < PANELS; ++s) {
      corner.solve(x[s][p], s == p ? own : WIDTH);
      store_floats(&matrix.at[WIDTH * s + own][first], x[s][p]);
    }
    __syncwarp();
  }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS) small_rows(const SmallJob job) {
  const int lane = thread_id() % 32, warp = thread_id() / 32, n = WHOLE ? SIDE : job.n;
  const i64 first = (i64(blockIdx.x) * WARPS + warp) * MATRICES;
  auto& matrices = shared_memory<Shared>().matrices[warp];
  await_kernel_ahead();
  UNROLL for (int i = 0; i < MATRICES; ++i)
    if (first + i < job.batch) fetch(matrices[i], job.a + (first + i) * n * n, n, lane);
  commit_copies();
  await_copies<0>();
  __syncwarp();
  factor(matrices[lane / WIDTH], lane % WIDTH);
  UNROLL for (int i = 0; i < MATRICES; ++i)
    if (first + i < job.batch) put(job.l + (first + i) * n * n, matrices[i], n, lane);
}
""",
    'small_tiles.cu': r"""// Cholesky of matrices up to 128 x 128: a thread block holds a matrix in the tensor cores' accumulators.
//
// It is right-looking, eight columns at a time. A thread for each row factors the panel in FP32. The update writes
// each operand as the sum of two TF32 numbers and takes three products, which has FP32's precision and range.
// The first warps take the panel's rows and the last hold the longest rows of A, so the two jobs run side by side.
#include "small_panel.cuh"
#include "tf32.cuh"

constexpr int STRIPS = SIDE / 16 / WARPS;  // of 16 rows, in a warp
constexpr int PANELS = SIDE / WIDTH;

// Two neighbours in a row of L. Each is exactly hi + lo.
struct alignas(16) Pair {
  float hi[2], lo[2];
  DEVICE static Pair of(float a, float b) {
    const float x = __uint_as_float(__float_as_uint(a) + 0x1000 & ~0x1fffu);
    const float y = __uint_as_float(__float_as_uint(b) + 0x1000 & ~0x1fffu);
    return {{x, y}, {a - x, b - y}};
  }
};

// A panel of L. The spare rows spread the banks, and a group of tiles may read past the last row.
struct Panel { Pair pairs[WIDTH / 2][SIDE + WIDTH * GROUP + 2]; };

struct Shared {
  float posted[SIDE][WIDTH];  // the next panel, with all its updates
  Panel panels[2];
};
static_assert(sizeof(Shared) == SHARED_BYTES, "the launcher must ask for this much");

// A warp's rows. Lane 4g + t has columns 2t and 2t + 1 of rows g and g + 8, in each tile of 16 x 8.
struct Rows {
  int top, g, t, n;
  float tiles[STRIPS][PANELS][2][2];  // they move left by one with each panel
  Pair left[STRIPS][2];               // minus these rows of the latest panel

  DEVICE int row(int s, int half) const { return top + 16 * s + 8 * half + g; }
  DEVICE int end() const { return top + 16 * STRIPS; }

  // Not by `__ldg`, which the assembler moves ahead of the wait for the kernel that may still be writing A.
  DEVICE void fetch(const float* a) {
    UNROLL for (int p = 0; p < PANELS; ++p)
      UNROLL for (int i = 0; i < 2 * STRIPS; ++i) {
        const int r = row(i / 2, i % 2), column = WIDTH * p + 2 * t;
        float2 x = {};
        if (!WHOLE) x = make_float2(entry_or_identity(a, n, r, column), entry_or_identity(a, n, r, column + 1));
        else if (WIDTH * p <= r) x = *reinterpret_cast<const float2*>(a + r * SIDE + column);
        tiles[i / 2][p][i % 2][0] = x.x, tiles[i / 2][p][i % 2][1] = x.y;
      }
  }

  // Writes the zeros to the right of these rows' last panel.
  DEVICE void put_zeros(float* l) const {
    const int lane = 4 * g + t;
    if (WHOLE) {
      const int column = end() + lane % (SIDE / 4) * 4;
      UNROLL for (int r = 0; r < 16 * STRIPS; r += 128 / SIDE)
        if (column < SIDE) store_floats(l + (top + r + lane / (SIDE / 4)) * SIDE + column, {0.f, 0.f, 0.f, 0.f});
    } else {
      for (int r = top; r < end(); ++r)
        for (int column = end() + lane; column < n; column += 32) l[r * n + column] = 0.f;
    }
  }

  DEVICE void take(const Panel& panel) {
    UNROLL for (int i = 0; i < 2 * STRIPS; ++i) {
      const Pair x = panel.pairs[t][row(i / 2, i % 2)];
      left[i / 2][i % 2] = {{-x.hi[0], -x.hi[1]}, {-x.lo[0], -x.lo[1]}};
    }
  }

  // Writes these rows of the latest panel, which begins at column `first`.
  DEVICE void put(float* l, int first) const {
    UNROLL for (int i = 0; i < 2 * STRIPS; ++i) {
      const int r = row(i / 2, i % 2), column = first + 2 * t;
      const Pair& x = left[i / 2][i % 2];
      const float2 sum = r < first ? float2{} : make_float2(-x.hi[0] - x.lo[0], -x.hi[1] - x.lo[1]);
      if (WHOLE) *reinterpret_cast<float2*>(l + r * SIDE + column) = sum;
      if (!WHOLE && r < n && column < n) l[r * n + column] = sum.x;
      if (!WHOLE && r < n && column + 1 < n) l[r * n + column + 1] = sum.y;
    }
  }

  // Updates COUNT tiles from tile `from` on, and moves them left. `first` is the column at which tile 0 begins.
  template <int COUNT> DEVICE void update(const Panel& panel, int first, int from) {
    Pair right[COUNT];
    UNROLL for (int j = 0; j < COUNT; ++j) right[j] = panel.pairs[t][first + WIDTH * (from + j) + g];
    UNROLL for (int term = 0; term < 3; ++term)  // the large one first, as it cancels most of the tile
      UNROLL for (int j = 0; j < COUNT; ++j)
        UNROLL for (int s = 0; s < STRIPS; ++s) {
          if (from + j >= PANELS) continue;
          const auto &upper = term == 1 ? left[s][0].lo : left[s][0].hi, &lower = term == 1 ? left[s][1].lo : left[s][1].hi;
          const auto& b = term == 2 ? right[j].lo : right[j].hi;
          auto& c = tiles[s][from + j];
          mma_tf32(c[0][0], c[0][1], c[1][0], c[1][1], upper[0], lower[0], upper[1], lower[1], b[0], b[1]);
        }
    UNROLL for (int j = from; j < from + COUNT; ++j)
      if (j > 1 && j < PANELS) move_left(j);
  }

  DEVICE void move_left(int p) {
    UNROLL for (int i = 0; i < 4 * STRIPS; ++i) tiles[i / 4][p - 1][i / 2 % 2][i % 2] = tiles[i / 4][p][i / 2 % 2][i % 2];
  }

  DEVICE void post(Shared& shared, int p) const {
    UNROLL for (int i = 0; i < 2 * STRIPS; ++i) {
      const auto& x = tiles[i / 2][p][i % 2];
      *reinterpret_cast<float2*>(&shared.posted[row(i / 2, i % 2)][2 * t]) = make_float2(x[0], x[1]);
    }
  }
};

// Makes row `first + own` of the panel that begins at column `first`.
DEVICE void factor_row(Panel& panel, const Shared& shared, int first, int own) {
  float x[WIDTH];
  const Corner corner(shared.posted[first], WIDTH);
  load_floats(x, shared.posted[first + own]);
  corner.solve(x, own);
  UNROLL for (int t = 0; t < WIDTH / 2; ++t) panel.pairs[t][first + own] = Pair::of(x[2 * t], x[2 * t + 1]);
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, RESIDENT) small_tiles(const SmallJob job) {
  hold_ids();
  Shared& shared = shared_memory<Shared>();
  const int own = 32 * warp_id() + lane_id(), n = WHOLE ? SIDE : job.n;
  float* l = job.l + i64(blockIdx.x) * n * n;
  Rows rows = {16 * STRIPS * warp_id(), lane_id() / 4, lane_id() % 4, n};
  await_kernel_ahead();
  rows.fetch(job.a + i64(blockIdx.x) * n * n);
  rows.post(shared, 0);
  __syncthreads();
  rows.put_zeros(l);
  if (own < SIDE) factor_row(shared.panels[0], shared, 0, own);
  ROLLED for (int first = 0; first < n; first += WIDTH) {
    const int next = first + WIDTH, turn = first / WIDTH % 2;
    const Panel& panel = shared.panels[turn];
    __syncthreads();
    if (first < rows.end()) {
      rows.take(panel);
      rows.update<1>(panel, first, 1);
      rows.post(shared, 1);
    }
    __syncthreads();
    if (next + own < SIDE) factor_row(shared.panels[1 - turn], shared, next, own);
    if (first < rows.end()) rows.put(l, first);
    UNROLL for (int from = 2; from < PANELS; from += GROUP)
      if (first + WIDTH * from < rows.end()) rows.update<GROUP>(panel, first, from);
  }
}
""",
    'tf32.cuh': r"""// The tensor cores' product in TF32, which has FP32's range. From sm_80 on.
#pragma once
#include "ptx.cuh"

// C (16 x 8) += A (16 x 8) * B (8 x 8). The lowest 13 bits of each operand are ignored.
DEVICE void mma_tf32(float& c0, float& c1, float& c2, float& c3, float a0, float a1, float a2, float a3, float b0, float b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
      : "r"(__float_as_uint(a0)), "r"(__float_as_uint(a1)), "r"(__float_as_uint(a2)), "r"(__float_as_uint(a3)),
        "r"(__float_as_uint(b0)), "r"(__float_as_uint(b1)));
}
""",
    'tile_blocks.cuh': r"""// Blocks of 16 x 16 in a warp's registers, and their products on the tensor cores.
//
// Lane 4g + t holds columns 4t .. 4t + 3 of two rows, so that global accesses are 16 bytes wide. Rows are permuted
// in the same way as columns, and so the permutation cancels in each product.
#pragma once
#include "numbers.cuh"

constexpr int SIDE = 16;

// x[h][c] is at row block_row(h), column block_column(c).
struct Block { float x[2][4]; };
DEVICE int block_row(int h) { return (lane_id() >> 3 << 2) + 2 * h + (lane_id() >> 2 & 1); }
DEVICE int block_column(int c) { return 4 * (lane_id() & 3) + c; }

// A block in FP16, as either factor of a product. In memory it is 16 bytes from each lane.
using Halves = uint4;

DEVICE Halves to_halves(const Block& b) {
  return make_uint4(pack_halves(b.x[0][0], b.x[0][1]), pack_halves(b.x[0][2], b.x[0][3]),
                    pack_halves(b.x[1][0], b.x[1][1]), pack_halves(b.x[1][2], b.x[1][3]));
}

DEVICE Block to_block(const Halves& h) {
  const float2 x = unpack_halves(h.x), y = unpack_halves(h.y), z = unpack_halves(h.z), w = unpack_halves(h.w);
  return {{{x.x, x.y, y.x, y.y}, {z.x, z.y, w.x, w.y}}};
}

#define EACH_ENTRY UNROLL for (int h = 0; h < 2; ++h) UNROLL for (int c = 0; c < 4; ++c)

DEVICE Block operator+(Block a, const Block& b) {
  EACH_ENTRY a.x[h][c] += b.x[h][c];
  return a;
}

DEVICE Block operator-(Block a) {
  EACH_ENTRY a.x[h][c] = -a.x[h][c];
  return a;
}

// sum + a b^T
DEVICE Block plus_product(Block sum, const Halves& a, const Halves& b) {
  mma(sum.x[0][0], sum.x[0][1], sum.x[1][0], sum.x[1][1], a.x, a.z, a.y, a.w, b.x, b.y);
  mma(sum.x[0][2], sum.x[0][3], sum.x[1][2], sum.x[1][3], a.x, a.z, a.y, a.w, b.z, b.w);
  return sum;
}

// A block as the sum of PARTS blocks in FP16. Two parts are about as good as FP32.
template <int PARTS> struct Rounded {
  Halves part[PARTS];

  DEVICE static Rounded of(const Block& block) {
    Rounded out;
    out.part[0] = to_halves(block);
    if constexpr (PARTS == 2) out.part[1] = to_halves(block + -to_block(out.part[0]));
    return out;
  }

  DEVICE Block value() const { return PARTS == 2 ? to_block(part[0]) + to_block(part[PARTS - 1]) : to_block(part[0]); }
};

// The same in memory.
template <int PARTS> struct Stored {
  Halves part[PARTS][32];

  DEVICE Rounded<PARTS> load() const {
    Rounded<PARTS> out;
    UNROLL for (int p = 0; p < PARTS; ++p) out.part[p] = part[p][lane_id()];
    return out;
  }

  DEVICE void store(const Rounded<PARTS>& x) {
    UNROLL for (int p = 0; p < PARTS; ++p) part[p][lane_id()] = x.part[p];
  }
};

// A block in FP32 in shared memory.
struct alignas(16) StoredFloats {
  float x[SIDE][SIDE];

  DEVICE Block load() const {
    Block out;
    UNROLL for (int h = 0; h < 2; ++h) load_floats(out.x[h], &x[block_row(h)][block_column(0)]);
    return out;
  }

  DEVICE void store(const Block& b) { UNROLL for (int h = 0; h < 2; ++h) store_floats(&x[block_row(h)][block_column(0)], b.x[h]); }

  DEVICE Block load_transposed() const {
    Block out;
    EACH_ENTRY out.x[h][c] = x[block_column(c)][block_row(h)];
    return out;
  }

  DEVICE void store_transposed(const Block& b) { EACH_ENTRY x[block_column(c)][block_row(h)] = b.x[h][c]; }
};

// sum + a b^T. The tensor cores truncate, which would bias a long sum, so split products are added up apart.
template <int A, int B> DEVICE Block plus_product(const Block& sum, const Rounded<A>& a, const Rounded<B>& b) {
  Block part = A == 2 ? Block{} : sum;
  if constexpr (A == 2) part = plus_product(part, a.part[1], b.part[0]);
  if constexpr (B == 2) part = plus_product(part, a.part[0], b.part[1]);
  part = plus_product(part, a.part[0], b.part[0]);
  return A == 2 ? sum + part : part;
}
""",
    'tile_clerk.cuh': r"""// The warp that announces what the workers have stored, and keeps the accounts of the residual.
#pragma once
#include "tile_task.cuh"

// Sums are integers, so their order does not matter. The largest running sum is the largest final one.
DEVICE void book_residual(const BlockedJob& job, const Desk& desk, const Task& task) {
#if !SPLIT
  const float most = 0x1p31f / (job.tiles + 1);
  Verdict* sums = job.sums() + task.strip(job, 0) * TILE;
  u32 residual = 0, norm = 0;
  auto add_residual = [&](int at, float sum) {
    const float units = sum * job.residual_unit + 1.f;
    const u32 amount = fminf(units, most), total = atomicAdd(&sums[at].residual, amount) + amount;
    residual = max(residual, units < most ? total : ~0u);
  };
  UNROLL for (int i = lane_id(), turn = 0; turn < TILE / 32; ++turn, i += 32) {
    float across = desk.rows[i], down = 0.f;
    UNROLL for (int worker = 0; worker < WORKERS; ++worker) {
      down += desk.columns[0][worker][i];
      if (task.factors(job) && worker > i / SIDE) across += desk.columns[1][worker][i];
    }
    if (task.solves()) add_residual(TILE * task.column + i, down);
    add_residual(TILE * task.row + i, across);
    const u32 amount = TILE * task.row + i < job.n ? fminf(4.f * desk.norms[i], most) : 0.f;
    norm = max(norm, atomicAdd(&sums[TILE * task.row + i].norm, amount) + amount);
  }
  residual = __reduce_max_sync(ALL_LANES, residual), norm = __reduce_max_sync(ALL_LANES, norm);
  if (lane_id() == 0) atomicMax(&job.verdicts()[task.matrix].residual, residual), atomicMax(&job.verdicts()[task.matrix].norm, norm);
#endif
}

DEVICE void run_clerk(const BlockedJob& job) {
  u32 solved = 0;  // the parity of each desk's count
  for (int count = 0;; ++count) {
    Desk& desk = shared().desks[count & 1];
    desk.ready.await(count / 2);
    const Task task = desk.task;
    if (!task.exists()) return;
    if (task.solves()) {
      const u32 round = solved >> (count & 1);
      ROLLED for (int pairs = 0; pairs < BLOCKS / 2;) {
        desk.stored[pairs++].await(round);
        while (pairs < BLOCKS / 2 && __all_sync(ALL_LANES, desk.stored[pairs].has_ended(round))) ++pairs;
        raise_counter(task.progress(job, task.row), BLOCKS * task.column + 2 * pairs);
      }
      solved ^= 1 << (count & 1);
    }
    desk.done.await(count / 2);
    book_residual(job, desk, task);
    desk.closed.arrive();
  }
}
""",
    'tile_columns.cuh': r"""// The redo's way with a block on the diagonal: plain elimination and substitution in FP32.
#pragma once
#include "tile_blocks.cuh"

// Two FP16 numbers hold 23 bits. Dropping the last one at once lets the later columns make up for it.
DEVICE float to_23_bits(float x) { return __uint_as_float(__float_as_uint(x) & ~1u); }

// The columns of a block's factor, with reciprocals on the diagonal.
struct alignas(16) Columns {
  float at[SIDE][SIDE];

  // Each of the first 16 lanes has a row. Returns the least pivot. It takes just the steps that `solve` takes, so that
  // equal rows come out equal.
  DEVICE float factor(float (&row)[SIDE]) {
    const int lane = lane_id();
    float least = from_lane(row[0], 0);
    UNROLL for (int j = 0; j < SIDE; ++j) {
      const float pivot = from_lane(row[j], j), root = refined_reciprocal_root(pivot);
      least = fminf(least, pivot), row[j] = to_23_bits(row[j] * root);
      if (lane < SIDE) at[j][lane] = lane < j ? 0.f : lane == j ? root : row[j];
      __syncwarp();
      UNROLL for (int c = j + 1; c < SIDE; ++c) row[c] = fmaf(-row[j], at[j][c], row[c]);
    }
    return least;
  }

  DEVICE void copy_to(Columns& to) const {
    float x[SIDE / 2];
    load_floats(x, &at[lane_id() / 2][lane_id() % 2 * SIDE / 2]), store_floats(&to.at[lane_id() / 2][lane_id() % 2 * SIDE / 2], x);
  }

  // X with X L^T = S, from -S, by substitution.
  DEVICE Block solve(Block block) const {
    ROLLED for (int owner = 0; owner < 4; ++owner)
      UNROLL for (int k = 0; k < 4; ++k) {
        float column[4];
        load_floats(column, &at[4 * owner + k][block_column(0)]);
        UNROLL for (int h = 0; h < 2; ++h) {
          const float x = from_lane(to_23_bits(-block.x[h][k] * column[k]), lane_id() & ~3 | owner);
          UNROLL for (int c = 0; c < 4; ++c) block.x[h][c] = fmaf(x, column[c], block.x[h][c]);
          if (lane_id() % 4 == owner) block.x[h][k] = x;
        }
      }
    return block;
  }
};
""",
    'tile_fetcher.cuh': r"""// The warp that takes tickets, waits for other thread blocks, and copies what they publish to shared memory.
#pragma once
#include "tile_schedule.cuh"

struct Fetcher {
  const BlockedJob& job;
  Schedule schedule;
  Turn turn;
  u32 known[2];  // the progress of the task's row and of its column

  DEVICE Task next_task() {
    for (;;) {
      const Task task = schedule.task(job, from_lane(count_once(job.ticket(SPLIT)), 0));
      if (!SPLIT || !task.exists() || !job.verdicts()[task.matrix].stands()) return task;
    }
  }

  DEVICE void find_scales(Desk& desk, const Task& task) {
#if SPLIT
    const float* a = job.a + i64(task.matrix) * job.n * job.n;
    for (int i = lane_id(); i < TILE; i += 32) {
      auto scale = [&](int at) { return at < job.n ? scale_for(a[i64(at) * (job.n + 1)]) : 1.f; };
      desk.row_scales[i] = scale(TILE * task.row + i), desk.column_scales[i] = scale(TILE * task.column + i);
    }
#endif
  }

  DEVICE void await_progress(const Task& task, u32 of_row, u32 of_column) {
    if (known[0] >= of_row && known[1] >= of_column) return;
    const u32* word = task.progress(job, lane_id() & 1 ? task.column : task.row);
    do {
      const u32 seen = load_acquire(word);
      known[0] = from_lane(seen, 0), known[1] = from_lane(seen, 1);
    } while (known[0] < of_row || known[1] < of_column);
    __syncwarp();
    order_fetches();
  }

  // The slabs of both rows of tiles, left of the task's column, and then the packets of the diagonal tile above.
  DEVICE void fetch_operands(const Task& task) {
    const int slabs = BLOCKS * task.column;
    const Slab *left = task.slabs(job, task.row), *top = task.slabs(job, task.column);
    known[0] = known[1] = 0;
    ROLLED for (int slab = BLOCKS * job.first; slab < slabs; slab += DEPTH, turn.advance()) {
      auto& to = shared().stages[turn.stage].slabs;
      Signal& full = shared().full[turn.stage];
      await_progress(task, slab + DEPTH, slab + DEPTH);
      shared().empty[turn.stage].await(turn.round - 1);
      full.fetch(to.left, left + slab, sizeof to.left);
      full.fetch(to.top, top + slab, sizeof to.top);
      full.arrive_after(sizeof to);
    }
    ROLLED for (int step = 0; step < BLOCKS; ++step, turn.advance()) {
      Signal& full = shared().full[turn.stage];
      await_progress(task, 0, slabs + step + 1);
      shared().empty[turn.stage].await(turn.round - 1);
      full.fetch(&shared().stages[turn.stage].packet, task.packets(job, task.column) + step, Packet::bytes(step));
      full.arrive_after(Packet::bytes(step));
    }
  }

  DEVICE void run() {
    for (int count = 0, factored = 0;; ++count) {
      Desk& desk = shared().desks[count & 1];
      desk.closed.await(count / 2 - 1);
      const Task task = next_task();
      if (lane_id() == 0) desk.task = task;
      if (task.exists()) find_scales(desk, task);
      desk.ready.arrive();
      if (!task.exists()) return;
      if (task.solves()) fetch_operands(task);
      if (task.factors(job)) shared().nearly_factored.await(factored++);  // a ticket should not lie idle for long
    }
  }
};
""",
    'tile_job.cuh': r"""// The argument of the blocked route's kernels, and what lies in its scratch memory.
#pragma once
#include "ptx.cuh"

constexpr int TILE = 128;

// Sums of |L L^T - A| and of |A| for the FP16 attempt, in units in which it stands unless the first is larger.
struct Verdict {
  u32 residual, norm;
  DEVICE bool stands() const { return residual <= norm; }
};

struct Packet;
struct Slab;

struct BlockedJob {
  const float* a;
  float* l;
  char* scratch;
  uint2* halves;          // with PANELS: the scaled L in FP16, by rows, filled up to whole tiles
  const float* products;  // with PANELS: the library's product of the earlier panels
  i64 redo_at, sums_at, verdicts_at, packets_at, slabs_at;  // in `scratch`, which is zeroed up to the packets
  int batch, n, tiles, group;
  int first, last;  // a launch makes the columns of tiles from `first` to before `last`
  float residual_unit;

  DEVICE u32* counters(bool redo) const { return reinterpret_cast<u32*>(scratch + (redo ? redo_at : 0)); }
  DEVICE u32* ticket(bool redo) const { return counters(redo) + first; }
  // [matrix][row of tiles]: how many slabs and then packets are published
  DEVICE u32* progress(bool redo) const { return counters(redo) + (tiles + 31 & ~31); }
  DEVICE Verdict* sums() const { return reinterpret_cast<Verdict*>(scratch + sums_at); }  // [matrix][column]
  DEVICE Verdict* verdicts() const { return reinterpret_cast<Verdict*>(scratch + verdicts_at); }  // their largest
  DEVICE Packet* packets() const { return reinterpret_cast<Packet*>(scratch + packets_at); }
  DEVICE Slab* slabs() const { return reinterpret_cast<Slab*>(scratch + slabs_at); }

  DEVICE const float* product(int matrix, int row, int column) const {
    return products + (i64(matrix) * TILE * (tiles - first) + row - TILE * first) * (TILE * (last - first)) + column - TILE * first;
  }
};
""",
    'tile_pivots.cuh': r"""// The serial heart of the attempt: one warp factors a 16 x 16 block D and inverts the factor, in FP32.
//
// Lanes 0 to 15 each hold a row of D, and the others a row of -I. The column operations that turn D into L
// turn -I into -L^-T.
#pragma once
#include "tile_blocks.cuh"

// Where blocks change into rows. The padding keeps the lanes in different banks.
struct alignas(16) RowBoard {
  float rows[2 * SIDE][SIDE + 4];
  float columns[SIDE][2 * SIDE];

  DEVICE void set_up() { UNROLL for (int c = 0; c < SIDE; ++c) rows[lane_id()][c] = c + SIDE == lane_id(); }

  DEVICE void to_rows(float (&row)[SIDE], const Block& negated) {
    UNROLL for (int h = 0; h < 2; ++h) store_floats(&rows[block_row(h)][block_column(0)], negated.x[h]);
    __syncwarp();
    load_floats(row, rows[lane_id()]);
    UNROLL for (int c = 0; c < SIDE; ++c) row[c] = -row[c];
  }
};

// Returns the least pivot. Every lane works out the next pivot for itself, just as its owner does, so that its root
// is on its way together with the next column.
DEVICE float eliminate(float (&row)[SIDE], RowBoard& board) {
  constexpr int NEAR = 2;  // columns that get their multipliers by shuffles, which are quicker than the board
  float pivot = from_lane(row[0], 0), least = pivot;
  UNROLL for (int j = 0; j < SIDE; ++j) {
    const float root = reciprocal_root(pivot), entry = row[j];
    row[j] *= root;
    if (j + 1 == SIDE) break;
    const float below = from_lane(entry, j + 1) * root;
    pivot = fmaf(-below, below, from_lane(row[j + 1], j + 1)), least = fminf(least, pivot);
    row[j + 1] = fmaf(-row[j], below, row[j + 1]);
    float column[SIDE];
    if (j + NEAR + 1 < SIDE) {
      board.columns[j][lane_id()] = entry;
      __syncwarp();
      load_floats(column, board.columns[j]);
    }
    UNROLL for (int c = j + 2; c < SIDE; ++c)
      row[c] = fmaf(-row[j] * root, c <= j + NEAR ? from_lane(entry, c) : column[c], row[c]);
  }
  return least;
}

// A scaled diagonal entry is at least 2^8, so a pivot under this one is rounding noise.
constexpr float LEAST_PIVOT = 0x1p-22f;

// Clears what is left above L's diagonal, and turns a breakdown into NaN.
DEVICE void tidy(float (&row)[SIDE], float least_pivot) {
  if (!(least_pivot > LEAST_PIVOT)) row[0] = not_a_number();
  UNROLL for (int c = 1; c < SIDE; ++c) row[c] = c <= lane_id() ? row[c] : 0.f;
}

// A block in FP16 parts, stored by rows and loaded as it is or transposed.
template <int PARTS> struct StoredRows {
  uint4 part[PARTS][32];

  // The lanes that are `wanted` give the 16 rows.
  DEVICE void store(bool wanted, const float (&row)[SIDE]) {
    const int lane = lane_id(), place = (lane & 2) * 8 + (lane & 12) / 2 + (lane & 1);
    UNROLL for (int k = 0; k < 2; ++k) {
      u32 hi[4], lo[4];
      UNROLL for (int w = 0; w < 4; ++w) {
        const float a = row[4 * w + 2 * k], b = row[4 * w + 2 * k + 1];
        const float2 back = unpack_halves(hi[w] = pack_halves(a, b));
        lo[w] = pack_halves(a - back.x, b - back.y);
      }
      if (wanted) part[0][place + 8 * k] = make_uint4(hi[0], hi[1], hi[2], hi[3]);
      if (wanted && PARTS == 2) part[PARTS - 1][place + 8 * k] = make_uint4(lo[0], lo[1], lo[2], lo[3]);
    }
  }

  template <bool TRANSPOSE> DEVICE Rounded<PARTS> load() const {
    const int lane = lane_id(), place = TRANSPOSE ? (lane & 7) + (lane >> 1 & 8) + (lane << 1 & 16) : lane;
    Rounded<PARTS> out;
    UNROLL for (int p = 0; p < PARTS; ++p) {
      Halves& to = out.part[p];
      load_blocks<TRANSPOSE>(to.x, to.y, to.z, to.w, part[p] + place);
    }
    return out;
  }
};
""",
    'tile_rows.cuh': r"""// A worker's 16 rows of a task: how it reads them from A, writes them to L, and adds up their residual.
#pragma once
#include "tile_task.cuh"

// Blocks come out as -S, the negated and scaled Schur complement, so that products are added to them.
struct Rows {
  const BlockedJob& job;
  Desk& desk;
  const Task task;
  const int first = TILE * task.row + SIDE * warp_id();
  const i64 origin = (i64(task.matrix) * job.n + first + block_row(0)) * job.n + block_column(0);  // of this lane
  float residuals[2] = {}, norms[2] = {};  // this lane's share of the sums along its rows

#if SPLIT
  DEVICE float row_scale(int h) const { return desk.row_scales[SIDE * warp_id() + block_row(h)]; }
  DEVICE float column_scale(int column) const {
    return (column < TILE * task.row ? desk.column_scales : desk.row_scales)[column % TILE];
  }
#else
  const float corner = __ldg(job.a + i64(task.matrix) * job.n * job.n);
  DEVICE float row_scale(int) const { return scale_for(corner); }
  DEVICE float column_scale(int) const { return scale_for(corner); }
#endif

  DEVICE bool has_row(int h) const { return WHOLE || first + block_row(h) < job.n; }

  DEVICE static void load_once(float (&x)[4], const float* from) {
    const float4 four = __ldcs(reinterpret_cast<const float4*>(from));
    x[0] = four.x, x[1] = four.y, x[2] = four.z, x[3] = four.w;
  }

  // A block of A left of the diagonal.
  DEVICE Block load(int column) const {
    Block out = {};
    UNROLL for (int h = 0; h < 2; ++h) {
      const float* from = job.a + origin + 2 * h * job.n + column;
      if (!has_row(h)) continue;
      if (ALIGNED) load_once(out.x[h], from);
      else UNROLL for (int c = 0; c < 4; ++c) out.x[h][c] = __ldg(from + c);
    }
    return out;
  }

  // The same in the background. Each lane copies what it will load.
  DEVICE void fetch(StoredFloats& to, int column) const {
    UNROLL for (int h = 0; h < 2; ++h) {
      float* place = &to.x[block_row(h)][block_column(0)];
      const float* from = has_row(h) ? job.a + origin + 2 * h * job.n + column : job.a;
      if (ALIGNED) copy_async_or_zero(reinterpret_cast<float4*>(place), from, has_row(h));
      else UNROLL for (int c = 0; c < 4; ++c) copy_async_or_zero(place + c, from + c, has_row(h));
    }
  }

  // The block on the diagonal, from its lower half.
  DEVICE Block load_diagonal() const {
    const float* from = job.a + (i64(task.matrix) * job.n + first) * job.n + first;
    Block out;
    EACH_ENTRY {
      const int row = max(block_row(h), block_column(c)), column = min(block_row(h), block_column(c));
      out.x[h][c] = WHOLE || first + row < job.n ? __ldg(from + row * job.n + column) : 0.f;
    }
    return out;
  }

  // Turns a block of A into one of -S. Rows past the last are those of a multiple of the identity.
  DEVICE Block scaled(Block block, int column) {
    EACH_ENTRY {
      // A plain product would be fused with the next sum, and its factors kept in registers as well.
      block.x[h][c] = fmaf(block.x[h][c] * -row_scale(h), column_scale(column + block_column(c)), 0.f);
      norms[h] += fabsf(block.x[h][c]);
      if (!has_row(h) && first + block_row(h) == column + block_column(c)) block.x[h][c] = -256.f;
    }
    if (!SPLIT) settle(norms[0]), settle(norms[1]);
    return block;
  }

  // Adds the library's product of the earlier panels.
  DEVICE void add_product(Block& block, int column) const {
    Block product;
    UNROLL for (int h = 0; h < 2; ++h) load_once(product.x[h], job.product(task.matrix, first + block_row(h), block_column(0)) + column);
    block = block + product;
  }

  DEVICE void store_four(float* to, int column, const float (&x)[4]) const {
    if (ALIGNED) store_if(WHOLE || column < job.n, reinterpret_cast<float4*>(to), make_float4(x[0], x[1], x[2], x[3]));
    else UNROLL for (int c = 0; c < 4; ++c) if (column + c < job.n) to[c] = x[c];
  }

  DEVICE void store(int column, Block block) const {
    UNROLL for (int h = 0; h < 2; ++h) {
      const float unscale = __int_as_float(0x7f000000 - __float_as_int(row_scale(h)));  // its reciprocal
      UNROLL for (int c = 0; c < 4; ++c) block.x[h][c] *= unscale;
      if (has_row(h)) store_four(job.l + origin + 2 * h * job.n + column, column + block_column(0), block.x[h]);
    }
  }

  // This warp's 16 rows of tile (tile_row, task.row), from column `from` of that tile on. The redo finds them written.
  DEVICE void store_zeros(int tile_row, int from) const {
    const int row = TILE * tile_row + SIDE * warp_id(), column = TILE * task.row + 4 * lane_id();
    float* to = job.l + (i64(task.matrix) * job.n + row) * job.n + column;
    if (!SPLIT && 4 * lane_id() >= from)
      _Pragma("unroll 4") for (int i = 0; i < SIDE; ++i, to += job.n) store_four(to, column, {});
  }

  // For the library's products.
  DEVICE void store_halves(int column, const Halves& x) const {
    const int pitch = TILE / 4 * job.tiles;
    uint2* to = job.halves + (i64(task.matrix) * TILE * job.tiles + first + block_row(0)) * pitch + lane_id() % 4;
    to[column / 4] = {x.x, x.y}, to[column / 4 + 2 * pitch] = {x.z, x.w};
  }

  DEVICE void count_along(const Block& residual) {
    EACH_ENTRY residuals[h] += fabsf(residual.x[h][c]);
    settle(residuals[0]), settle(residuals[1]);
  }

  // A block off the diagonal counts for its mirror image too.
  DEVICE void count_down(const Block& residual, bool of_diagonal_tile, int step) {
#if !SPLIT
    float sum[4];
    UNROLL for (int c = 0; c < 4; ++c) sum[c] = fabsf(residual.x[0][c]) + fabsf(residual.x[1][c]);
    const bool upper = lane_id() & 16, odd = lane_id() & 8;
    UNROLL for (int c = 0; c < 2; ++c)
      sum[c] = (upper ? sum[c + 2] : sum[c]) + __shfl_xor_sync(ALL_LANES, upper ? sum[c] : sum[c + 2], 16);
    sum[0] = (odd ? sum[1] : sum[0]) + __shfl_xor_sync(ALL_LANES, odd ? sum[0] : sum[1], 8);
    sum[0] += __shfl_xor_sync(ALL_LANES, sum[0], 4);
    desk.columns[of_diagonal_tile][warp_id()][SIDE * step + block_column(lane_id() >> 3)] = sum[0];
#endif
  }

  DEVICE static void report(float* to, const float (&shares)[2]) {
    const bool odd = lane_id() & 1;
    const float sum = (odd ? shares[1] : shares[0]) + __shfl_xor_sync(ALL_LANES, odd ? shares[0] : shares[1], 1);
    to[SIDE * warp_id() + block_row(odd)] = sum + __shfl_xor_sync(ALL_LANES, sum, 2);
  }

  // Stores a solved block in L, and measures what its rounding has left in L L^T - A.
  DEVICE void finish(const Block& negated, const Operand& x, const Pivots& pivots, bool of_diagonal_tile, int step) {
    store(TILE * (of_diagonal_tile ? task.row : task.column) + SIDE * step, x.value());
    if (SPLIT) return;
    const Block residual = plus_product(negated, x, pivots.diagonal.load<false>());
    count_along(residual), count_down(residual, of_diagonal_tile, step);
  }
};
""",
    'tile_schedule.cuh': r"""// The order of the tasks. A task waits only for lower tickets, so the grid needs no barrier and cannot lock up.
#pragma once
#include "tile_task.cuh"

// Matrices advance in groups, so that a task's operands are ready by its turn, and still in L2. In round r, group r - s
// takes step s: the first diagonal tile for s = 0, and else the tiles under the diagonal in column s - 1.
struct Schedule {
  int round = 0, step = 0;
  u32 first = 0;  // ticket of that step

  // Tickets must not fall from call to call.
  DEVICE Task task(const BlockedJob& job, u32 ticket) {
    for (;;) {
      const int begin = (round - step) * job.group, matrices = min(job.batch - begin, job.group), top = job.first + step;
      if (matrices <= 0) return {-1};
      const u32 place = ticket - first, count = matrices * (step ? job.tiles - top : 1);
      if (place < count) return {int(begin + place % matrices), int(top + place / matrices), step ? top - 1 : top};
      first += count;
      if (step > 0 && begin + job.group < job.batch) --step;
      else step = min(++round, job.last - job.first);
    }
  }
};
""",
    'tile_task.cuh': r"""// The blocked route's tasks, what they pass to each other, and what lies in shared memory.
//
// A matrix is cut into tiles of 128 x 128, and a tile into blocks of 16 x 16. The build's switches are:
//   SPLIT    operands are the sum of two FP16 numbers, and each row has its own scale. Else the residual is measured.
//   WHOLE    n is a multiple of 128.
//   ALIGNED  n is a multiple of 4.
//   PANELS   a launch makes only some columns, and a library has multiplied those before them.
#pragma once
#include "signals.cuh"
#include "tile_columns.cuh"
#include "tile_job.cuh"
#include "tile_pivots.cuh"

constexpr int BLOCKS = TILE / SIDE, WORKERS = BLOCKS, FETCHER = WORKERS, CLERK = WORKERS + 1;
constexpr int PARTS = SPLIT ? 2 : 1;
constexpr int DEPTH = 2 / PARTS;  // slabs of each side in a stage
static_assert(WARPS == CLERK + 1, "each warp has a role");

using Operand = Rounded<PARTS>;
using StoredOperand = Stored<PARTS>;

// 128 rows by 16 columns of L.
struct Slab { StoredOperand block[BLOCKS]; };

// The factor of a block on the diagonal.
struct Pivots {
#if SPLIT
  Columns columns;
#else
  StoredRows<1> negated_inverse;  // transposed
#endif
  StoredRows<2> diagonal;
};

// What the rows below need of 16 columns of a diagonal tile.
struct Packet {
  Pivots pivots;
  StoredOperand below[BLOCKS - 1];
  DEVICE static int bytes(int step) { return sizeof(Packet) - step * sizeof(StoredOperand); }
};
static_assert(sizeof(Packet) <= 18 * 512 && sizeof(Slab) <= 16 * 512, "the launcher makes this much room");

// A task solves tile (row, column) under the diagonal, or factors tile (row, row), or does one after the other.
struct Task {
  int matrix, row, column;
  DEVICE bool exists() const { return matrix >= 0; }
  DEVICE bool solves() const { return row > column; }
  DEVICE bool factors(const BlockedJob& job) const { return row <= column + 1 && row < job.last; }
  DEVICE i64 strip(const BlockedJob& job, int of) const { return i64(matrix) * job.tiles + of; }
  DEVICE u32* progress(const BlockedJob& job, int of) const { return job.progress(SPLIT) + strip(job, of); }
  DEVICE Packet* packets(const BlockedJob& job, int of) const { return job.packets() + strip(job, of) * BLOCKS; }
  DEVICE Slab* slabs(const BlockedJob& job, int of) const {
    return job.slabs() + (strip(job, 0) * (job.tiles - 1) + i64(of) * (of - 1)) * (BLOCKS / 2);
  }
};

union Stage {
  struct { Slab left[DEPTH], top[DEPTH]; } slabs;
  Packet packet;
};

// What the warps share about one task.
struct alignas(16) Desk {
  Task task;
#if SPLIT
  float row_scales[TILE], column_scales[TILE];
#else
  float columns[2][WORKERS][TILE];  // sums of the residual in the solved and in the factored tile
  float rows[TILE], norms[TILE];    // sums of the residual and of A
#endif
  Signal ready, stored[BLOCKS / 2], done, closed;
};

// A block of the tile to factor, under its diagonal.
union Cell {
  StoredFloats unsolved;
  StoredOperand solved;
};

// what              is written by                      may be read after          may be written again after
// a stage           the fetcher: slabs, or a packet    full                       empty
// solved[step % 2]  each worker, at a step of a solve  that step's ALL_WORKERS    the next step's ALL_WORKERS
// a cell, from A    the worker of its row              the first ALL_WORKERS      its one reader has taken it
//       updated     that reader                        the first PIVOTS_READY     the worker of its row has taken it
//       solved      the worker of its row              column_solved              the task's last ALL_WORKERS
// pivots[p]         worker p                           PIVOTS_READY, but their   the task's last ALL_WORKERS
//                                                      diagonal after column_solved
// the board         the worker that makes pivots       (only by that worker)      its PIVOTS_READY
// desks[task % 2]   the fetcher, then the workers      ready, then done           closed
struct Shared {
  Stage stages[STAGES];
  Slab solved[2];
  Cell cells[BLOCKS * (BLOCKS - 1) / 2];
  Pivots pivots[BLOCKS];
  RowBoard board;
  Desk desks[2];
  Signal full[STAGES], empty[STAGES], column_solved[BLOCKS], nearly_factored;

  DEVICE Cell& cell(int row, int column) { return cells[(row * (row - 1) >> 1) + column]; }
};
static_assert(sizeof(Shared) <= SHARED_BYTES && sizeof(Stage) == 16384, "the launcher counts on these");
DEVICE Shared& shared() { return shared_memory<Shared>(); }

enum NamedBarrier { ALL_WORKERS = 1, PIVOTS_READY };

// A place in the ring of stages.
struct Turn {
  int stage = 0, round = 0;
  DEVICE void advance() { round += (stage + 1) / STAGES, stage = (stage + 1u) % STAGES; }
};

// The power of two that brings a diagonal entry to between 2^8 and 2^10, when it scales both row and column.
DEVICE float scale_for(float diagonal) {
  const int lift = diagonal < 1.f ? 24 : 0;  // for subnormal numbers
  return power_of_two(4 - (exponent_of(diagonal * power_of_two(lift)) - lift >> 1));
}
""",
    'tile_worker.cuh': r"""// The eight warps that do the arithmetic. Warp p has row p of blocks, in the tile to solve and in the tile to factor.
#pragma once
#include "tile_rows.cuh"

// X with X L^T = S. The attempt may use an inverse, because it measures what comes of that.
DEVICE Operand solve_block(const Block& negated, const Pivots& pivots) {
#if SPLIT
  return Operand::of(pivots.columns.solve(negated));
#else
  return Operand::of(plus_product(Block{}, Operand::of(negated), pivots.negated_inverse.load<true>()));
#endif
}

struct Worker : Rows {
  Turn& turn;
  int& factored;  // how many tiles this thread block has factored
  const int p = warp_id();

  Block under[BLOCKS];  // of the tile to solve
  // Of the tile to factor. To even out the work, each warp but the first sums the products for four blocks of its
  // row: the first, and the three before the diagonal, counted round. One above the diagonal stands for its mirror image.
  Block diagonal, around[BLOCKS / 2];
  DEVICE int column_of(int i) const { return i == 0 ? 0 : p > i ? p - i : p - i + BLOCKS - 1; }

  DEVICE void fetch_diagonal_tile() {
    diagonal = load_diagonal();
    ROLLED for (int b = 0; b < p; ++b) fetch(shared().cell(p, b).unsolved, TILE * task.row + SIDE * b);
    commit_copies();
  }

  // Every block starts from A, and takes its products in the order of the columns. So equal entries get equal
  // rounding errors, and a matrix of equal correlations stays definite about as long as in plain FP32.
  DEVICE void take_diagonal_tile() {
    const int left = TILE * task.row;
    diagonal = scaled(diagonal, first);
    await_copies<0>();
    ROLLED for (int b = 0; b < p; ++b) {
      StoredFloats& block = shared().cell(p, b).unsolved;
      block.store(scaled(block.load(), left + SIDE * b));
    }
    meet_at(ALL_WORKERS, WORKERS);
    UNROLL for (int i = 0; i < BLOCKS / 2; ++i) {
      if (p == 0) around[i] = {};
      else if (p > i) around[i] = shared().cell(p, column_of(i)).unsolved.load();
      else around[i] = shared().cell(column_of(i), p).unsolved.load_transposed();
    }
    if (PANELS && job.first) {
      add_product(diagonal, first);
      UNROLL for (int i = 0; i < BLOCKS / 2; ++i) add_product(around[i], left + SIDE * column_of(i));
    }
  }

  DEVICE void put_diagonal_tile_back() {
    UNROLL for (int i = 0; i < BLOCKS / 2; ++i) {
      if (p > i) shared().cell(p, column_of(i)).unsolved.store(around[i]);
      else shared().cell(column_of(i), p).unsolved.store_transposed(around[i]);
    }
  }

  DEVICE void take_tile_under() {
    const int left = TILE * task.column;
    UNROLL for (int b = 0; b < BLOCKS; ++b) under[b] = load(left + SIDE * b);
    store_zeros(task.column, 0);
    UNROLL for (int b = 0; b < BLOCKS; ++b) under[b] = scaled(under[b], left + SIDE * b);
    if (PANELS && job.first) UNROLL for (int b = 0; b < BLOCKS; ++b) add_product(under[b], left + SIDE * b);
  }

  DEVICE const Stage& take_stage() {
    shared().full[turn.stage].await(turn.round);
    return shared().stages[turn.stage];
  }

  DEVICE void release_stage() { order_loads(), shared().empty[turn.stage].arrive(), turn.advance(); }

  DEVICE void update_around(const Operand& own, const Slab& slab) {
    UNROLL for (int i = 0; i < BLOCKS / 2; ++i)
      around[i] = plus_product(around[i], own, slab.block[column_of(i)].load());
  }

  template <bool FACTORS> DEVICE void apply_earlier_columns() {
    ROLLED for (int slab = BLOCKS * job.first; slab < BLOCKS * task.column; slab += DEPTH) {
      const auto& slabs = take_stage().slabs;
      UNROLL for (int d = 0; d < DEPTH; ++d) {
        const Operand own = slabs.left[d].block[p].load();
        UNROLL for (int b = 0; b < BLOCKS; ++b) under[b] = plus_product(under[b], own, slabs.top[d].block[b].load());
        if (FACTORS) diagonal = plus_product(diagonal, own, own), update_around(own, slabs.left[d]);
      }
      release_stage();
    }
  }

  // Right-looking, 16 columns at a time, as the packets of the diagonal tile above arrive.
  template <bool FACTORS> DEVICE void solve_tile() {
    Slab* published = task.slabs(job, task.row) + BLOCKS * task.column;
    UNROLL for (int step = 0; step < BLOCKS; ++step) {
      const Packet& packet = take_stage().packet;
      const Operand x = solve_block(under[step], packet.pivots);
      if (FACTORS) shared().solved[step & 1].block[p].store(x), diagonal = plus_product(diagonal, x, x);
      published[step].block[p].store(x);
      if (step & 1) desk.stored[step / 2].arrive();
      if (PANELS && !FACTORS && task.row >= job.last) store_halves(TILE * task.column + SIDE * step, x.part[0]);
      UNROLL for (int b = step + 1; b < BLOCKS; ++b) under[b] = plus_product(under[b], x, packet.below[b - step - 1].load());
      finish(under[step], x, packet.pivots, false, step);
      release_stage();
      if (FACTORS && step + 1 == BLOCKS && p == 0) pass_at(ALL_WORKERS, WORKERS);  // its pivots are due
      else if (FACTORS) meet_at(ALL_WORKERS, WORKERS), update_around(x, shared().solved[step & 1]);
    }
  }

  // Left-looking. A warp solves its blocks left of the diagonal as their pivots appear, and then makes the next pivots.
  // Its last block is finished after that, as all the others wait for those.
  DEVICE void factor_tile() {
    Shared& s = shared();
    Packet* published = task.packets(job, task.row);
    Operand x;
    Block negated;
    if (p > 0) {
      negated = s.cell(p, 0).unsolved.load();
      ROLLED for (int step = 0;; ++step) {
        meet_at(PIVOTS_READY, BLOCKS - step);
        x = solve_block(negated, s.pivots[step]);
        diagonal = plus_product(diagonal, x, x);
        s.cell(p, step).solved.store(x), published[step].below[p - step - 1].store(x);
        s.column_solved[step].arrive();
        if (step + 1 == p) break;
        Block next = s.cell(p, step + 1).unsolved.load();
        ROLLED for (int j = 0; j < step; ++j)
          next = plus_product(next, s.cell(p, j).solved.load(), s.cell(step + 1, j).solved.load());
        s.column_solved[step].await(factored);
        next = plus_product(next, x, s.cell(step + 1, step).solved.load());
        finish(negated, x, s.pivots[step], true, step);
        negated = next;
      }
    }
    make_pivots(s.pivots[p], published[p].pivots);
    const Rounded<2> factor = s.pivots[p].diagonal.load<false>();
    store(first, factor.value());
    if (p > 0) finish(negated, x, s.pivots[p - 1], true, p - 1);
    count_along(plus_product(diagonal, factor, factor));
    if (WHOLE || first + SIDE < job.n) store_zeros(task.row, SIDE * (p + 1));
    ++factored;
  }

  DEVICE void make_pivots(Pivots& own, Pivots& published) {
    Shared& s = shared();
    float row[SIDE];
    s.board.to_rows(row, diagonal);
#if SPLIT
    const float least_pivot = own.columns.factor(row);
    pass_at(PIVOTS_READY, BLOCKS - p);
    own.columns.copy_to(published.columns);
#else
    const float least_pivot = eliminate(row, s.board);
    own.negated_inverse.store(lane_id() >= SIDE, row);
    pass_at(PIVOTS_READY, BLOCKS - p);
    published.negated_inverse.store(lane_id() >= SIDE, row);
#endif
    tidy(row, least_pivot);
    published.diagonal.store(lane_id() < SIDE, row), own.diagonal.store(lane_id() < SIDE, row);
    if (p > 0) s.column_solved[p - 1].await(factored);
    s.column_solved[p].arrive();
    if (p == BLOCKS - 3) s.nearly_factored.arrive();
    s.column_solved[p].await(factored);
    if (task.row + 1 < job.tiles) raise_counter(task.progress(job, task.row), BLOCKS * task.row + p + 1);
  }

  template <bool FACTORS> DEVICE void work() {
    const bool solves = !FACTORS || task.solves();
    if (FACTORS) fetch_diagonal_tile();
    if (solves) take_tile_under();
    if (FACTORS) take_diagonal_tile();
#if !SPLIT
    report(desk.norms, norms);
#endif
    if (solves) apply_earlier_columns<FACTORS>(), solve_tile<FACTORS>();
    if (FACTORS && p > 0) put_diagonal_tile_back();
    if (FACTORS) factor_tile();
#if !SPLIT
    report(desk.rows, residuals);
#endif
    desk.done.arrive();
    if (FACTORS) meet_at(ALL_WORKERS, WORKERS);
  }
};

DEVICE void run_worker(const BlockedJob& job) {
  Turn turn;
  for (int count = 0, factored = 0;; ++count) {
    Desk& desk = shared().desks[count & 1];
    desk.ready.await(count / 2);
    // After a shuffle the compiler knows that all lanes agree, and keeps these out of the lanes' own registers.
    const Task task = {from_lane(desk.task.matrix, 0), from_lane(desk.task.row, 0), from_lane(desk.task.column, 0)};
    if (!task.exists()) return;
    Worker worker{{job, desk, task}, turn, factored};
    if (task.factors(job)) worker.work<true>();
    else worker.work<false>();
  }
}
""",
}
SOURCES = HEADERS | _OWN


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
# kernel/routes.py
# Chooses a GPU route from the sizes alone. Whatever depends on the data is decided on the device.
# ====================================================================================================

_MOST_IN_ONE_LAUNCH = 8192  # above this n, cuBLAS's faster products pay for the further launches
_PANEL_TILES = 8


def make_route(device: Device, batch: int, n: int) -> Chain:
    if n <= SIDES[-1]:
        return small_chain(device, batch, n)
    if n <= _MOST_IN_ONE_LAUNCH:
        return blocked_chain(device, batch, n)
    return PanelChain(device, batch, n, _PANEL_TILES)


@functools.cache
def gpu(index: int) -> Gpu:
    return Gpu(index, SOURCES)


@functools.lru_cache(maxsize=256)
def gpu_route(index: int, batch: int, n: int) -> Chain:
    """A route holds sizes and compiled code, and nothing of any input."""
    return make_route(gpu(index), batch, n)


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
# kernel/entry.py
# The contest's entry point.
# ====================================================================================================

_CONTEST_SIZES = 16384, 256, 128, 64, 32  # one n for each build that the contest's cases use
_OTHER_SIZES = 9001, 9000, 201, 200, 100, 50, 20
_SHORTCUT = Shortcut()


def custom_kernel(data: torch.Tensor) -> torch.Tensor:
    """The lower factors of a (batch, n, n) FP32 tensor. One that cannot be factored comes back with NaN."""
    if (lower := _SHORTCUT.run(data)) is not None:
        return lower
    if data.dtype is not torch.float32:
        raise TypeError(f"Expected a float32 tensor, not {data.dtype}.")
    if data.ndim != 3 or data.shape[1] != data.shape[2]:
        raise ValueError(f"Expected a tensor of shape (batch, n, n), not {list(data.shape)}.")
    if not (data.is_cuda and data.numel()):
        return _cpu_cholesky(data)
    if not data.is_contiguous() or data.data_ptr() % 16 or data.is_neg():
        data = data.clone(memory_format=torch.contiguous_format)
    route = gpu_route(data.get_device(), *data.shape[:2])
    if type(route) is Chain:  # others do more than launch
        _SHORTCUT.learn(data.device, route)
    return route.factor(data)


def _cpu_cholesky(data: torch.Tensor) -> torch.Tensor:
    factors, failed_at = torch.linalg.cholesky_ex(data.cpu())
    return factors.masked_fill(failed_at[..., None, None] > 0, torch.nan).to(data.device)


def ask_for_contest_kernels(device: Device) -> None:
    for n in _CONTEST_SIZES:
        make_route(device, 1, n)


def ask_for_every_kernel(device: Device) -> None:
    for n in _OTHER_SIZES + _CONTEST_SIZES:
        make_route(device, 1, n)


if __name__ == "__main__":
    fill_cache(SOURCES, ask_for_contest_kernels, ask_for_every_kernel, prepare_shortcut)
