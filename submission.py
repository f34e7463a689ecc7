#!POPCORN leaderboard qr_v2
#!POPCORN gpu B200
# Packed from batched_qr/ by autoresearch. Edit the sources there, not this file.

import contextlib
import ctypes
import functools
import hashlib
import os
import struct
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch


# ====================================================================================================
# batched_qr/cpu.py
# Blocked Householder QR in PyTorch, for tensors on the CPU.
# ====================================================================================================

CPU_PANEL = 16  # knob: group=panel device=cpu values=8,16,32,64,128
CPU_LEAF = 16  # knob: group=recursion device=cpu values=4,8,16,32
CPU_T_METHOD = "recurrence"  # knob: group=triangle device=cpu values=recurrence,solve
CPU_COLUMN_MAJOR = False  # knob: group=layout device=cpu values=False,True


def cpu_geqrf(a: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """(H, tau) of a (batch, m, n) tensor."""
    batch, m, n = a.shape
    steps = min(m, n)
    tau = a.new_zeros(batch, steps)
    if a.numel() == 0:
        return a.clone(), tau
    # With each column scaled by a power of two, which is exact, no norm overflows.
    scale = torch.exp2(torch.frexp(a.abs().amax(1, keepdim=True)).exponent.clamp(-126, 126).to(a.dtype))
    h = (a / scale).mT.contiguous().mT if CPU_COLUMN_MAJOR else (a / scale).contiguous()
    for first in range(0, steps, CPU_PANEL):
        last = min(first + CPU_PANEL, steps)
        _factor_panel(h[:, first:, first:last], tau[:, first:last])
        if last < n:
            reflect(h[:, first:, first:last], tau[:, first:last], h[:, first:, last:], transpose=True)
    return h.tril(-1) + h.triu() * scale, tau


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
        idle = below == 0
        beta = torch.where(idle, alpha, -torch.copysign(torch.hypot(alpha, below), alpha))
        tau[:, j] = torch.where(idle, 0, (beta - alpha) / beta)
        v = (x / torch.where(idle, 1, alpha - beta)[:, None]).to(panel.dtype)
        v[:, 0] = 1
        rest -= (tau[:, j, None] * v)[:, :, None] * (v[:, None, :] @ rest)
        column.copy_(v)
        column[:, 0] = beta


# ====================================================================================================
# batched_qr/sources.py
# The CUDA sources, by file name.
# ====================================================================================================

SOURCES = {
    'columns.cuh': r"""// Brings a task's columns into registers, measures them, and takes them out again.
#pragma once
#include "team.cuh"

constexpr float LEAST_GROWTH = 3.f, MOST_GROWTH = 400.f;

DEVICE void load_columns(Block& c, const Job& job, const Task& task) {
  const int column = PANEL * task.block + tile_column(0), top = tile_row(0), m = column < job.n ? job.m : 0;
  const float* a = job.a + task.matrix * job.a_matrix + column * job.a_column;
  auto load = [&](auto get) {
    UNROLL for (int i = 0; i < TILES; ++i)
      UNROLL for (int r = 0; r < 4; ++r) {
        const int row = 16 * task.tile(i) + top + 8 * (r >> 1) + (r & 1);
        const float4 x = row < m ? get(row) : float4{};
        c[i].x[0][r] = x.x, c[i].x[1][r] = x.y, c[i].x[2][r] = x.z, c[i].x[3][r] = x.w;
      }
  };
  if (job.a_column == 1 && job.a_row < 1 << 28 && ((job.a_matrix | job.a_row | job.n | u64(job.a) >> 2) & 3) == 0) {
    const u32 pitch = 4 * job.a_row;
    load([&](u32 row) {
      return __ldcs(reinterpret_cast<const float4*>(reinterpret_cast<const char*>(a) + u64(row) * pitch));
    });
  } else {
    load([&](int row) {
      auto at = [&](int q) { return column + q < job.n ? __ldg(a + row * job.a_row + q * job.a_column) : 0.f; };
      return make_float4(at(0), at(1), at(2), at(3));
    });
  }
}

// Stores value(i) as tile i.
template <class Value> DEVICE void store_columns(const Job& job, const Task& task, Value value) {
  const u32 pitch = (job.out_columns + 3) >> 2, column = PANEL / 4 * task.block + (lane_id() >> 2);
  const u32 top = tile_row(0), m = column < pitch ? job.m : 0;
  float4* out = reinterpret_cast<float4*>(job.out) + u64(task.matrix) * job.m * pitch + column;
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

// The 1-norm and the squared 2-norm of the column of this lane's number.
DEVICE double2 column_norms(const Block& c, Team& team) {
  UNROLL for (int q = 0; q < 4; ++q) {
    float largest = 0.f, sum = 0.f, squares = 0.f;
    UNROLL for (int k = 0; k < 4 * TILES; ++k) largest = fmaxf(largest, fabsf(c[k / 4].x[q][k % 4]));
    UNROLL for (int d = 1; d < 4; d *= 2) largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, d));
    int exponent = exponent_of(largest);
    UNROLL for (int k = 0; k < 4 * TILES; ++k) {
      float x = c[k / 4].x[q][k % 4] * power_of_two(-exponent);
      sum += fabsf(x), squares = fmaf(x, x, squares);
    }
    UNROLL for (int d = 1; d < 4; d *= 2)
      sum += __shfl_xor_sync(ALL_LANES, sum, d), squares += __shfl_xor_sync(ALL_LANES, squares, d);
    double unit = from_upper_word((exponent + 1023) << 20);
    if ((lane_id() & 3) == q) shared().norms[warp_id()][lane_id()] = make_double2(sum * unit, squares * unit * unit);
  }
  __syncthreads();
  double2 norms = {};
  UNROLL for (int warp = 0; warp < WARPS; ++warp)
    norms.x += shared().norms[warp][lane_id()].x, norms.y += shared().norms[warp][lane_id()].y;
  __syncthreads();
  if (!team.alone()) {
    float2 words[1] = {make_float2(__uint_as_float(upper_word(norms.x)), __uint_as_float(upper_word(norms.y)))};
    team.post(words);
    norms = double2{};
    team.collect<1>([&](int, float2 other) {
      norms.x += from_upper_word(__float_as_uint(other.x)), norms.y += from_upper_word(__float_as_uint(other.y));
    });
  }
  return norms;
}

// The 1-norm of the first `blocks` blocks of a matrix, as an upper word.
DEVICE u32 leading_norm(const Job& job, int matrix, int blocks) {
  u32 largest = 1, word;
  ROLLED for (int first = 0; first < blocks; first += 32) {
    const u32* mine = job.norms + u32(matrix * job.blocks + min(first + lane_id(), blocks - 1));
    do word = load_relaxed(mine);
    while (__any_sync(ALL_LANES, word == 0));
    largest = max(largest, word);
  }
  return __reduce_max_sync(ALL_LANES, largest) - 1;
}

// How much care a task's columns need. The tolerance is a multiple of the matrix's 1-norm, which is at least
// that of the columns up to these. An error of relative size e in these columns has a 1-norm of at most
// e sqrt(m) times their largest 2-norm. `risk` is the ratio of the two, so it errs on the safe side.
struct Care {
  bool finite, negligible, split;
  float growth;
  int exponent;  // of this lane's column: times 2^exponent, its norm is in [2^11, 2^12)
  bool is_zero;
};

DEVICE Care assess(const Block& c, const Job& job, const Task& task, Team& team) {
  const double2 norms = column_norms(c, team);
  const u32 own = __reduce_max_sync(ALL_LANES, upper_word(norms.x)), square = upper_word(norms.y);
  if (thread_id() == 0 && task.member == 0)
    store_relaxed(job.norms + i64(task.matrix) * job.blocks + task.block, own + 1);
  const u32 leading = max(own, leading_norm(job, task.matrix, task.block));
  const double norm = from_upper_word(leading), largest = from_upper_word(__reduce_max_sync(ALL_LANES, square));
  const float risk = sqrtf(float(job.m * largest / (norm * norm)));
  Care care;
  care.finite = leading < INFINITE;
  care.negligible = own == 0 || __all_sync(ALL_LANES, risk < job.drop_limit);
  care.split = !__all_sync(ALL_LANES, risk < job.fp16_limit);
  care.growth = fminf(fmaxf(job.growth_budget / risk, LEAST_GROWTH), MOST_GROWTH);
  care.is_zero = square == 0;
  care.exponent = care.is_zero ? 0 : NORM_EXPONENT - 1 - ((int(square >> 20) - 1023) >> 1);
  return care;
}
""",
    'factor.cu': r"""// Left-looking blocked Householder QR of a whole batch, in one launch.
//
// Each task loads its 32 columns, applies the earlier panels as they are published, factors its own panel,
// publishes that, and stores its columns. So A is read once, H is written once, and look-ahead is free.
#include "columns.cuh"
#include "panel.cuh"

// What a warp knows of the 32 panels from `base` on.
struct Progress {
  int base = 0;
  u32 ready = 0, live = 0, has_lo = 0;

  DEVICE bool says(u32 mask, int panel) const { return panel - base < 32 && (mask >> (panel - base) & 1); }

  DEVICE void await(const u32* status, int panel, int count) {
    u32 word;
    do {
      word = load_acquire(status + min(panel + lane_id(), count - 1));
      ready = __ballot_sync(ALL_LANES, word & READY);
    } while (!(ready & 1));
    base = panel;
    live = __ballot_sync(ALL_LANES, word & LIVE);
    has_lo = __ballot_sync(ALL_LANES, word & HAS_LO);
  }
};

template <bool SPLIT> DEVICE void apply_earlier_panels(Block& c, const Job& job, const Task& task, Team& team) {
  constexpr int AHEAD = SPLIT ? 0 : 1;  // split operands fill both buffers
  const int count = min(min(task.block, job.panels), (task.member + 1) * SPAN / 2);
  Progress progress;
  ROLLED for (int panel = 0, next = 0; panel < count; ++panel) {
    if (!progress.says(progress.ready, panel))
      progress.await(job.status + panel_index(job, task.matrix, task.member, 0), panel, count);
    ROLLED for (; next <= min(panel + AHEAD, count - 1) && progress.says(progress.ready, next); ++next)
      if (progress.says(progress.live, next))
        fetch_panel<SPLIT>(job, task, task.member, next, progress.says(progress.has_lo, next), next & 1);
      else commit_copies();
    if (next > panel + 1) await_copies<1>();
    else await_copies<0>();
    __syncwarp();
    if (progress.says(progress.live, panel)) reflect<SPLIT>(c, fetched<SPLIT>(job, task, panel, panel & 1), team);
    else __syncthreads();
  }
}

DEVICE bool has_panel(const Job& job, const Task& task) {
  return task.block < job.panels && task.member >= lowest_member(task.block);
}

// Columns that need no work: all of H and tau there is `value`.
DEVICE void fill(const Job& job, const Task& task, float value) {
  const int steps = min(job.m, job.n), column = PANEL * task.block + thread_id();
  if (has_panel(job, task) && thread_id() == 0)
    store_relaxed(job.status + panel_index(job, task.matrix, task.member, task.block), READY);
  if (task.member == 0 && thread_id() < PANEL && column < steps) job.tau[i64(task.matrix) * steps + column] = value;
  fill_columns(job, task, value);
}

template <bool SPLIT> DEVICE void work(Block& c, const Job& job, const Task& task, Team& team, const Care& care) {
  apply_earlier_panels<SPLIT>(c, job, task, team);
  const bool factors = has_panel(job, task);
  if (factors) factor_panel<SPLIT>(c, job, task, team, care.growth, care.is_zero);
  else team.leave();

  const u32 holds_v = factors ? task.reach(job, task.block) : 0;
  const ColumnScales undo(-care.exponent);
  store_columns(job, task, [&](int i) {
    Tile tile = c[i];
    if (holds_v >> i & 1) tile = rounded<SPLIT>(tile, 1 / V_SCALE);
    else undo.apply(tile);
    if (i == 0 && factors && task.in_diagonal_warp())
      UNROLL for (int k = 0; k < 16; ++k) {
        const int row = 16 * task.warp + tile_row(k % 4), column = tile_column(k / 4);
        const float r = undo.of[k / 4](shared().own.r[row][column]);
        if (row <= column) tile.x[k / 4][k % 4] = r;
      }
    return tile;
  });
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) factor(const Job job) {
  const Task task = Task::take(job);
  Team team(job, task);
  Block c;
  load_columns(c, job, task);
  const Care care = assess(c, job, task, team);
  if (!care.finite || care.negligible) return fill(job, task, care.finite ? 0.f : not_a_number());
  const ColumnScales scales(care.exponent);
  UNROLL for (int i = 0; i < TILES; ++i) scales.apply(c[i]);
  if (care.split) work<true>(c, job, task, team, care);
  else work<false>(c, job, task, team, care);
}
""",
    'form_q.cu': r"""// Forms Q from the V and T that `factor` left: each task applies the panels, last first, to 32 columns of I.
#include "columns.cuh"
#include "reflect.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) form_q(const Job job) {
  constexpr float ONE = 1 << (NORM_EXPONENT - 1);
  const Task task = Task::take(job);
  Team team(job, task);
  if (leading_norm(job, task.matrix, job.blocks) >= INFINITE)
    return fill_columns(job, task, not_a_number());

  Block c = {};
  UNROLL for (int q = 0; q < 4; ++q)
    UNROLL for (int r = 0; r < 4; ++r)
      if (task.in_diagonal_warp() && 16 * warp_id() + tile_row(r) == tile_column(q)) c[0].x[q][r] = ONE;

  const int last = job.members - 1;  // the one member that took part in every panel
  int side = 0;
  ROLLED for (int panel = min(task.block, job.panels - 1); panel >= 0; --panel) {
    const u32 status = job.status[panel_index(job, task.matrix, last, panel)];
    if (!(status & LIVE)) continue;
    fetch_panel<true>(job, task, last, panel, status & HAS_LO, side);
    await_copies<0>();
    __syncwarp();
    Reflectors v = fetched<true>(job, task, panel, side);
    v.lowest = 0;
    reflect<true, true>(c, v, team);
    side ^= 1;
  }
  store_columns(job, task, [&](int i) {
    UNROLL for (int k = 0; k < 16; ++k) c[i].x[k / 4][k % 4] /= ONE;
    return c[i];
  });
}
""",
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

// In memory a block is 32 words, one from each lane.
struct alignas(16) StoredTile { u32 block[4][2][32]; };
struct alignas(16) StoredSquare { u32 hi[4][4][32], lo[4][4][32]; };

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

// Blocks arrive in the order in which `mma` wants them in neighbouring registers.
template <bool TRANSPOSE> DEVICE void load_tile(u32 (&x)[4][2], const StoredTile& from) {
  const int lane = lane_id();
  const uint4* rows = reinterpret_cast<const uint4*>(&from);
  UNROLL for (int k = 0; k < 2; ++k)
    if (TRANSPOSE) load_blocks<true>(x[0][k], x[1][k], x[2][k], x[3][k], rows + 8 * k + lane + (lane & 24));
    else load_blocks<false>(x[2 * k][0], x[2 * k][1], x[2 * k + 1][0], x[2 * k + 1][1], rows + 32 * k + lane);
}

DEVICE void store_tile(StoredTile& to, const u32 (&x)[4][2]) {
  u32* words = to.block[0][0] + lane_id();
  UNROLL for (int k = 0; k < 8; ++k) words[32 * k] = x[k / 2][k % 2];
}

// Row group q of a stored square, or of its transpose.
template <bool TRANSPOSE> DEVICE void load_group(u32 (&x)[4], const u32 (&from)[4][4][32], int q) {
  int other = lane_id() >> 3;
  const u32* block = TRANSPOSE ? from[other][q] : from[q][other];
  load_blocks<TRANSPOSE>(x[0], x[1], x[2], x[3], block + 4 * (lane_id() & 7));
}

template <bool SPLIT> DEVICE SquareRows load_rows(const StoredSquare& from, int p) {
  const int lane = lane_id();
  auto load = [&](u32 (&x)[2][4], const u32 (&blocks)[4][4][32]) {
    const u32* row = blocks[2 * p + (lane >> 3 & 1)][lane >> 4] + 4 * (lane & 7);
    UNROLL for (int k = 0; k < 4; k += 2)
      load_blocks<false>(x[0][k], x[1][k], x[0][k + 1], x[1][k + 1], row + 32 * k);
  };
  SquareRows rows = {};
  load(rows.hi, from.hi);
  if (SPLIT) load(rows.lo, from.lo);
  return rows;
}

// Each lane stores the row of its own number.
DEVICE void store_row(StoredSquare& to, const float (&x)[PANEL]) {
  int group = lane_id() & 3, word = lane_id() & 28;
  UNROLL for (int q = 0; q < 4; ++q) {
    u32 hi[4], lo[4];
    UNROLL for (int t = 0; t < 4; ++t) to_halves<true>(x[8 * t + q], x[8 * t + 4 + q], hi[t], lo[t]);
    *reinterpret_cast<uint4*>(&to.hi[group][q][word]) = make_uint4(hi[0], hi[1], hi[2], hi[3]);
    *reinterpret_cast<uint4*>(&to.lo[group][q][word]) = make_uint4(lo[0], lo[1], lo[2], lo[3]);
  }
}

// sum[q] += (column groups 2p and 2p + 1 of a)^T * (column group q of b).
template <bool SPLIT> DEVICE void add_inner(float4 (&sum)[4], const TileHalves& a, int p, const TileHalves& b) {
  UNROLL for (int q = 0; q < 4; ++q) {
    auto product = [&](float4& d, const u32 (&x)[4][2], const u32 (&y)[4][2]) {
      mma(d.x, d.y, d.z, d.w, x[2 * p][0], x[2 * p + 1][0], x[2 * p][1], x[2 * p + 1][1], y[q][0], y[q][1]);
    };
    if (SPLIT) {  // Truncation would bias a long sum, so the tensor cores get short ones, small terms first.
      float4 d = {};
      product(d, a.lo, b.hi), product(d, a.hi, b.lo), product(d, a.hi, b.hi);
      sum[q].x += d.x, sum[q].y += d.y, sum[q].z += d.z, sum[q].w += d.w;
    } else {
      product(sum[q], a.hi, b.hi);
    }
  }
}

// d += y * b, where b[k] is the block that meets column group k of y.
DEVICE void add_product(float4& d, const u32 (&y)[2][4], u32 b0, u32 b1, u32 b2, u32 b3) {
  mma(d.x, d.y, d.z, d.w, y[0][0], y[1][0], y[0][1], y[1][1], b0, b1);
  mma(d.x, d.y, d.z, d.w, y[0][2], y[1][2], y[0][3], y[1][3], b2, b3);
}

// The same, for rows 8s .. 8s + 7 of a tile whose blocks are transposed.
DEVICE void add_product(float4& d, const u32 (&y)[2][4], const u32 (&b)[4][2], int s) {
  add_product(d, y, b[0][s], b[1][s], b[2][s], b[3][s]);
}

// The part of a tile that one such product covers.
DEVICE float4 quarter(const Tile& tile, int p, int s) {
  return make_float4(tile.x[2 * p][2 * s], tile.x[2 * p][2 * s + 1],
                     tile.x[2 * p + 1][2 * s], tile.x[2 * p + 1][2 * s + 1]);
}

DEVICE void set_quarter(Tile& tile, int p, int s, float4 d) {
  tile.x[2 * p][2 * s] = d.x, tile.x[2 * p][2 * s + 1] = d.y;
  tile.x[2 * p + 1][2 * s] = d.z, tile.x[2 * p + 1][2 * s + 1] = d.w;
}
""",
    'gram.cuh': r"""// The serial part of a panel P, on 32 x 32 data, with a column in each lane.
//
// R is the Cholesky factor of P^T P, with the signs that Householder would choose. If the top of P, less R,
// has the LU factors L U, then the reflectors are the part of P U^-1 below the diagonal.
// One warp does Cholesky and another follows it with LU. Each step moves the rows up by one register,
// so the loops stay rolled and yet index no register at run time.
#pragma once
#include "task.cuh"

constexpr int CHOLESKY_WARP = 2, LU_WARP = 3;
constexpr int LAG = 4;  // knob: group=panel device=cuda values=1,2,4,8

// Columns [first, width) of the panel are still to do. Rounding errors grow with the square of
// |D U^-1 e_j|, where D holds the columns' norms. A pass ends before the column where that passes `growth`.
struct Pass {
  int first, width;
  float growth;
};

DEVICE void load_floats(float (&x)[PANEL], const float* from) {
  UNROLL for (int i = 0; i < PANEL; i += 4) {
    float4 four = *reinterpret_cast<const float4*>(from + i);
    x[i] = four.x, x[i + 1] = four.y, x[i + 2] = four.z, x[i + 3] = four.w;
  }
}

DEVICE void cholesky(const Pass& pass) {
  auto& out = shared().gram;
  const int lane = lane_id();
  float g[PANEL];
  UNROLL for (int i = 0; i < PANEL; ++i) g[i] = (shared().total + pass.first)[i][lane];  // the last are junk
  const float least = shared().total[lane][lane] / (4 * pass.growth);  // under this, the pass must end
  bool going = true;
  ROLLED for (int j = pass.first; j < pass.width && going;) {
    UNROLL for (int step = 0; step < LAG; ++step, ++j) {
      if (j == pass.width) break;
      out.pivot_row[j][(lane - j) & 31] = g[0];
      __syncwarp();
      float row[PANEL];
      load_floats(row, out.pivot_row[j]);
      float factor = g[0] * reciprocal(row[0]), r = g[0] * refined_reciprocal_root(row[0]);
      const float floor = from_lane(least, j);
      going &= j == pass.first || row[0] > floor;
      out.r[j][lane] = going ? r : 0.f;
      UNROLL for (int i = 1; i < PANEL; ++i) g[i - 1] = fmaf(-row[i], factor, g[i]);
    }
    sync_pair();
  }
}

// Leaves R in `own.r`, V_SCALE U^-T in `y`, and the pass's end in `end`. `restore` undoes a column's boost.
DEVICE void lower_upper(const Pass& pass, float restore) {
  auto& in = shared().gram;
  const int lane = lane_id();
  // Rows that are done leave their registers to the rows of U^-1, which undergo the same column operations.
  float b[PANEL], inverse = 0.f;
  UNROLL for (int i = 0; i < PANEL; ++i) b[i] = i < PANEL - pass.first ? shared().top(pass.first + i)[lane] : 0.f;
  int j = pass.first;
  bool going = true;
  ROLLED while (j < pass.width && going) {
    sync_pair();
    UNROLL for (int step = 0; step < LAG; ++step, ++j) {
      if (j == pass.width) break;
      float norm = in.r[j][j], r = in.r[j][lane], alpha = from_lane(b[0], j);
      going = j == pass.first || norm != 0.f;
      if (!going) break;
      if (alpha >= 0.f) norm = -norm, r = -r;
      float scale = reciprocal(alpha - norm), factor = lane > j ? (b[0] - r) * scale : 0.f;
      shared().own.r[j][lane] = r * restore;
      UNROLL for (int i = 1; i < PANEL; ++i) b[i - 1] = fmaf(-from_lane(b[i], j), factor, b[i]);
      b[PANEL - 1] = lane == j ? 1.f : -factor;
      if (lane == j) inverse = V_SCALE * scale;
    }
  }
  if (j != PANEL) {
    UNROLL for (int i = 0; i < PANEL; ++i) in.inverse[j + i][lane] = b[i];
    UNROLL for (int i = 0; i < PANEL; ++i) b[i] = i < j ? in.inverse[PANEL + i][lane] : 0.f;
  }
  float growth[2] = {};
  UNROLL for (int i = 0; i < PANEL; ++i) {
    b[i] *= inverse;
    growth[i & 1] = fmaf(b[i] * b[i], shared().total[i][i], growth[i & 1]);
  }
  bool safe = lane <= pass.first || (lane < j && growth[0] + growth[1] <= pass.growth * V_SCALE * V_SCALE);
  u32 unsafe = __ballot_sync(ALL_LANES, !safe);
  if (lane == 0) shared().end = unsafe ? __ffs(unsafe) - 1 : PANEL;
  store_row(shared().y, b);
}

// T, from the V^T V in `total`, whose diagonal leaves out the reflectors' leading ones. Returns tau.
// Since both come from V as it was rounded, Q is orthogonal whatever went before.
DEVICE float triangle() {
  constexpr float UNSCALE = 1 / (V_SCALE * V_SCALE);
  const int lane = lane_id();
  const float below = shared().total[lane][lane], tau = below == 0.f ? 0.f : 2.f / fmaf(below, UNSCALE, 1.f);
  shared().total[lane][lane] = -UNSCALE * tau;
  __syncwarp();
  float x[PANEL];
  UNROLL for (int i = PANEL - 1; i >= 0; --i) {
    float row[PANEL], sum[2] = {i == lane ? -T_SCALE / UNSCALE : 0.f, 0.f};
    load_floats(row, shared().total[i]);
    UNROLL for (int k = PANEL - 1; k > i + 1; --k) sum[k & 1] = fmaf(row[k], x[k], sum[k & 1]);
    x[i] = row[i] * (i + 1 < PANEL ? fmaf(row[(i + 1) & 31], x[(i + 1) & 31], sum[0] + sum[1]) : sum[0]);
  }
  store_row(shared().own.t, x);
  return tau;
}
""",
    'numbers.cuh': r"""// Scalar helpers.
#pragma once
#include "ptx.cuh"

constexpr u32 ALL_LANES = 0xffffffffu;

DEVICE int lane_id() { return thread_id() & 31; }
DEVICE int warp_id() { return thread_id() >> 5; }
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
    'panel.cuh': r"""// Factors a task's own columns, from the diagonal down, in passes over their Gram matrix.
//
// A well-conditioned panel takes one pass. Otherwise the pass ends early, its reflectors are applied to the
// other columns, and the next pass goes on from there. A pass of one column is plain Householder, so every
// pass advances. Finished rows move out to `own.r`, and finished columns hold V_SCALE V.
#pragma once
#include "gram.cuh"
#include "reflect.cuh"

// A column whose remainder has shrunk is boosted by a power of two, back into FP16's range. What is still
// faint at the limit is under 2^-39 of the column, far below FP32's rounding: a unit vector stands in for it.
constexpr float FAINT = 64.f;  // a squared norm
constexpr int BOOST_LIMIT = 30;

// What each lane knows of the column of its own number.
struct Boost {
  int exponent;
  float restore;
};

// Leaves P^T P in `total`, and the top of P in `top`.
template <bool SPLIT> DEVICE void gram_matrix(const Block& c, const Task& task, u32 reach, Team& team) {
  __syncwarp();
  if (task.in_diagonal_warp()) {
    const Tile seen = rounded<SPLIT>(c[0]);
    UNROLL for (int r = 0; r < 4; ++r)
      *reinterpret_cast<float4*>(shared().top(16 * task.warp + tile_row(r)) + tile_column(0)) = row_of(seen, r);
  }
  float4 sum[2][4] = {};
  UNROLL for (int i = 0; i < TILES; ++i)
    if (reach >> i & 1) {
      TileHalves p = to_halves<SPLIT>(c[i]);
      add_inner<SPLIT>(sum[0], p, 0, p), add_inner<SPLIT>(sum[1], p, 1, p);
    }
  store_partial(0, sum[0]), store_partial(1, sum[1]);
  float2 x[2 * PAIRS];
  sum_partials(x);
  if (!team.alone()) {
    auto top = [](int i) -> float2& {
      int index = thread_id() + i * THREADS;
      return reinterpret_cast<float2*>(shared().top(index >> 4))[index & 15];
    };
    UNROLL for (int i = 0; i < PAIRS; ++i) x[PAIRS + i] = task.has_diagonal() ? top(i) : make_float2(0.f, 0.f);
    team.sum(x, lowest_member(task.block));
    UNROLL for (int i = 0; i < PAIRS; ++i) top(i) = x[PAIRS + i];
  }
  store_total(x);
}

// Returns whether any column changed.
DEVICE bool boost_faint_columns(Block& c, const Task& task, u32 reach, const Pass& pass, Boost& boost) {
  const int lane = lane_id();
  const float square = shared().total[lane][lane];
  const bool faint = lane >= pass.first && lane < pass.width && square < FAINT;
  if (!__any_sync(ALL_LANES, faint)) return false;
  int step = faint ? min(NORM_EXPONENT - 2 - exponent_of(square) / 2, BOOST_LIMIT - boost.exponent) : 0;
  float factor = faint && step == 0 ? 0.f : power_of_two(step);
  boost.exponent += step;
  boost.restore = factor == 0.f ? 0.f : boost.restore * power_of_two(-step);
  UNROLL for (int q = 0; q < 4; ++q) {
    float mine = from_lane(factor, tile_column(q));
    UNROLL for (int r = 0; r < 4; ++r) {
      UNROLL for (int i = 0; i < TILES; ++i)
        if (reach >> i & 1) c[i].x[q][r] *= mine;
      if (mine == 0.f && task.in_diagonal_warp() && 16 * task.warp + tile_row(r) == tile_column(q))
        c[0].x[q][r] = power_of_two(NORM_EXPONENT - 1);
    }
  }
  return true;
}

// Columns [first, end) become the part of P U^-1 below the diagonal.
template <bool SPLIT> DEVICE void form_v(Block& c, const Task& task, u32 reach, int first, int end) {
  const SquareRows u[2] = {load_rows<true>(shared().y, 0), load_rows<true>(shared().y, 1)};
  bool done[4];
  UNROLL for (int q = 0; q < 4; ++q) done[q] = tile_column(q) >= first && tile_column(q) < end;
  UNROLL for (int i = 0; i < TILES; ++i)
    if (reach >> i & 1) {
      TileHalves b = to_halves<SPLIT>(c[i]);
      UNROLL for (int s = 0; s < 2; ++s) {
        UNROLL for (int q = 0; q < 4; ++q) {
          b.hi[q][s] = transpose_block(b.hi[q][s]);
          if (SPLIT) b.lo[q][s] = transpose_block(b.lo[q][s]);
        }
        UNROLL for (int p = 0; p < 2; ++p) {
          float4 d = {}, old = quarter(c[i], p, s);
          if (SPLIT) add_product(d, u[p].hi, b.lo, s);
          add_product(d, u[p].lo, b.hi, s), add_product(d, u[p].hi, b.hi, s);
          if (!done[2 * p]) d.x = old.x, d.y = old.y;
          if (!done[2 * p + 1]) d.z = old.z, d.w = old.w;
          set_quarter(c[i], p, s, d);
        }
      }
    }
  if (task.in_diagonal_warp())
    UNROLL for (int q = 0; q < 4; ++q)
      UNROLL for (int r = 0; r < 4; ++r)
        if (done[q] && 16 * warp_id() + tile_row(r) <= tile_column(q)) c[0].x[q][r] = 0.f;
}

// Stores the reflectors before `end`, for the other tasks once they are `complete`, and leaves V^T V in `total`.
template <bool SPLIT>
DEVICE void store_v(const Block& c, const Job& job, const Task& task, u32 reach, int end, bool complete, Team& team) {
  auto& buffers = shared().v[task.warp];
  const u32 index = v_index(job, task.matrix, task.block);
  const bool needed_here = PANEL * task.block + end < job.n && end < PANEL;
  float4 sum[2][4] = {};
  UNROLL for (int i = 0; i < TILES; ++i)
    if (reach >> i & 1) {
      TileHalves below = to_halves<SPLIT>(c[i]);
      UNROLL for (int q = 0; q < 4; ++q)
        if (tile_column(q) >= end) below.hi[q][0] = below.hi[q][1] = below.lo[q][0] = below.lo[q][1] = 0;
      TileHalves v = below;
      if (i == 0 && task.in_diagonal_warp())
        UNROLL for (int q = 0; q < 4; ++q)
          UNROLL for (int s = 0; s < 2; ++s) {
            int gap = tile_column(q) < end ? tile_column(q) - 16 * warp_id() - tile_row(2 * s) : -1;
            v.hi[q][s] |= pack_halves(gap == 0 ? V_SCALE : 0.f, gap == 1 ? V_SCALE : 0.f);
          }
      if (complete) store_tile(job.v_hi[index + task.tile(i)], v.hi);
      if (complete && SPLIT) store_tile(job.v_lo[index + task.tile(i)], v.lo);
      if (needed_here) store_tile(buffers[0][i], v.hi);
      if (needed_here && SPLIT) store_tile(buffers[1][i], v.lo);
      add_inner<SPLIT>(sum[0], below, 0, v), add_inner<SPLIT>(sum[1], below, 1, v);
    }
  store_partial(0, sum[0]), store_partial(1, sum[1]);
  float2 x[PAIRS];
  sum_partials(x);
  team.sum(x, lowest_member(task.block));
  store_total(x);
}

// One warp builds T, and publishes a complete panel.
template <bool SPLIT> DEVICE void finish_pass(const Job& job, const Task& task, const Pass& pass, int end) {
  const int lane = lane_id();
  const float tau = triangle();
  const u32 live = __ballot_sync(ALL_LANES, tau != 0.f);
  if (end == pass.width) {
    u32 index = panel_index(job, task.matrix, task.member, task.block);
    __syncwarp();
    UNROLL for (int i = 0; i < 256; i += 32)
      reinterpret_cast<uint4*>(job.t + index)[i + lane] = reinterpret_cast<const uint4*>(&shared().own.t)[i + lane];
    __syncwarp();
    if (lane == 0) store_release(job.status + index, READY | (live ? LIVE : 0) | (SPLIT ? HAS_LO : 0));
    if (task.has_diagonal() && lane < end)
      job.tau[i64(task.matrix) * min(job.m, job.n) + PANEL * task.block + lane] = tau;
  }
  // With nothing below the diagonal there is no reflection, as in LAPACK, so the row keeps its sign.
  for (u32 rows = ~live >> pass.first << pass.first; rows && __ffs(rows) <= end; rows &= rows - 1)
    shared().own.r[__ffs(rows) - 1][lane] *= -1.f;
}

// Rows [first, end) of the columns from `end` on are part of R now.
DEVICE void retire_rows(Tile& tile, int first, int end, float restore) {
  UNROLL for (int q = 0; q < 4; ++q) {
    float mine = from_lane(restore, tile_column(q));
    UNROLL for (int r = 0; r < 4; ++r) {
      int row = 16 * warp_id() + tile_row(r);
      if (row < first || row >= end || tile_column(q) < end) continue;
      shared().own.r[row][tile_column(q)] = tile.x[q][r] * mine;
      tile.x[q][r] = 0.f;
    }
  }
}

// The warps that do the serial work lend it the registers of their tiles.
template <class Work> DEVICE void with_spare_registers(Block& c, Work work) {
  constexpr bool TIGHT = 65536 / (RESIDENT * THREADS) < 16 * TILES + 96;
  float4* parked = reinterpret_cast<float4*>(shared().v[warp_id()]) + lane_id();
  UNROLL for (int k = 0; k < 4 * TILES && TIGHT; ++k) parked[32 * k] = quarter(c[k / 4], k / 2 % 2, k % 2);
  work();
  __syncwarp();
  UNROLL for (int k = 0; k < 4 * TILES && TIGHT; ++k) set_quarter(c[k / 4], k / 2 % 2, k % 2, parked[32 * k]);
}

template <bool SPLIT>
DEVICE void factor_panel(Block& c, const Job& job, const Task& task, Team& team, float growth, bool is_zero) {
  const u32 reach = task.reach(job, task.block);
  Pass pass = {0, min(PANEL, min(job.m, job.n) - PANEL * task.block), growth};
  Boost boost = {is_zero ? BOOST_LIMIT : 0, 1.f};
  ROLLED while (pass.first < pass.width) {
    gram_matrix<SPLIT>(c, task, reach, team);
    if (boost_faint_columns(c, task, reach, pass, boost)) continue;
    if (task.warp == CHOLESKY_WARP || task.warp == LU_WARP)
      with_spare_registers(c, [&] { task.warp == LU_WARP ? lower_upper(pass, boost.restore) : cholesky(pass); });
    __syncthreads();
    const int end = from_lane(shared().end, 0);
    form_v<SPLIT>(c, task, reach, pass.first, end);
    store_v<SPLIT>(c, job, task, reach, end, end == pass.width, team);
    if (task.warp == LU_WARP) finish_pass<SPLIT>(job, task, pass, end);
    __syncthreads();
    if (end < PANEL && PANEL * task.block + end < job.n) {
      auto& v = shared().v[task.warp];
      reflect<SPLIT>(c, {v[0], v[1], &shared().own.t, reach, lowest_member(task.block), pass.first, end}, team);
      if (task.in_diagonal_warp()) retire_rows(c[0], pass.first, end, boost.restore);
      __syncwarp();
    }
    pass.first = end;
  }
}
""",
    'ptx.cuh': r"""// The instructions that CUDA C++ has no header-free name for. All exist from sm_80 on.
#pragma once

using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

template <class T> DEVICE T& shared_memory() {
  extern __shared__ __align__(128) unsigned char bytes[];
  return *reinterpret_cast<T*>(bytes);
}

// Opaque to the optimiser, which would lift every address out of the loops and then spill them.
DEVICE int thread_id() {
  int id;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(id));
  return id;
}

DEVICE u32 shared_address(const void* p) { return u32(__cvta_generic_to_shared(p)); }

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

// A store with no branch around it, of data that will not be read again soon.
DEVICE void store_if(bool wanted, float4* p, float4 x) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %5, 0; @p st.global.cs.v4.f32 [%0], {%1, %2, %3, %4};}"
               ::"l"(p), "f"(x.x), "f"(x.y), "f"(x.z), "f"(x.w), "r"(u32(wanted)));
}

// 16 bytes from L2 to shared memory, in the background.
DEVICE void copy_async(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING> DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// A barrier for two warps.
DEVICE void sync_pair() { asm volatile("bar.sync 1, 64;" ::: "memory"); }

DEVICE u32 load_acquire(const u32* p) {
  u32 word;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(p) : "memory");
  return word;
}

DEVICE void store_release(u32* p, u32 word) {
  asm volatile("st.release.gpu.global.u32 [%0], %1;" ::"l"(p), "r"(word) : "memory");
}

DEVICE u32 load_relaxed(const u32* p) {
  u32 word;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(p) : "memory");
  return word;
}

DEVICE void store_relaxed(u32* p, u32 word) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(p), "r"(word) : "memory");
}

// Each of the two 64-bit words moves as a whole.
DEVICE ulonglong2 load_relaxed(const ulonglong2* p) {
  ulonglong2 x;
  asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];" : "=l"(x.x), "=l"(x.y) : "l"(p) : "memory");
  return x;
}

DEVICE void store_relaxed(ulonglong2* p, u64 x, u64 y) {
  asm volatile("st.relaxed.gpu.global.v2.u64 [%0], {%1, %2};" ::"l"(p), "l"(x), "l"(y) : "memory");
}
""",
    'reflect.cuh': r"""// Applies a panel's reflectors to a task's columns C, in compact WY form: C -= V T^T (V^T C).
#pragma once
#include "team.cuh"

struct Reflectors {
  const StoredTile* hi;  // this warp's tiles, in shared memory
  const StoredTile* lo;
  const StoredSquare* t;
  u32 reach;
  int lowest;                        // member
  int first = 0, first_column = 0;   // earlier reflectors are left out, and earlier columns left alone
};

// Start to copy all that `reflect` needs of a finished panel, into buffer `side`.
template <bool SPLIT>
DEVICE void fetch_panel(const Job& job, const Task& task, int t_member, int panel, bool has_lo, int side) {
  const u32 index = v_index(job, task.matrix, panel), reach = task.reach(job, panel), lane = lane_id();
  auto fetch = [&](int buffer, const StoredTile* from) {
    uint4* to = reinterpret_cast<uint4*>(shared().v[task.warp][buffer]) + lane;
    UNROLL for (int i = 0; i < TILES; ++i) {
      const uint4* tile = reinterpret_cast<const uint4*>(from + (index + task.tile(i))) + lane;
      if (reach >> i & 1) copy_async(to + 64 * i, tile), copy_async(to + 64 * i + 32, tile + 32);
    }
  };
  __syncwarp();
  fetch(SPLIT ? 0 : side, job.v_hi);
  if (SPLIT && has_lo) fetch(1, job.v_lo);
  if (SPLIT && !has_lo)
    UNROLL for (int i = 0; i < 2 * TILES; ++i)
      reinterpret_cast<uint4*>(shared().v[task.warp][1])[32 * i + lane] = uint4{};
  auto t = reinterpret_cast<const uint4*>(job.t + panel_index(job, task.matrix, t_member, panel)) + thread_id();
  UNROLL for (int i = 0; i < 256; i += THREADS)
    if (WARPS <= 8 || task.warp < 8) copy_async(reinterpret_cast<uint4*>(shared().t + side) + thread_id() + i, t + i);
  commit_copies();
}

template <bool SPLIT> DEVICE Reflectors fetched(const Job& job, const Task& task, int panel, int side) {
  auto& v = shared().v[task.warp];
  return {v[SPLIT ? 0 : side], v[1], shared().t + side, task.reach(job, panel), lowest_member(panel)};
}

template <bool SPLIT, bool TRANSPOSE> DEVICE TileHalves load_v(const Reflectors& v, int i) {
  TileHalves tile = {};
  load_tile<TRANSPOSE>(tile.hi, v.hi[i]);
  if (SPLIT) load_tile<TRANSPOSE>(tile.lo, v.lo[i]);
  return tile;
}

// Split operands leave registers for only half of the columns at a time.
template <bool SPLIT> constexpr int HALVES_AT_ONCE = SPLIT ? 1 : 2;

// W^T = C^T V
template <bool SPLIT> DEVICE void project(const Block& c, const Reflectors& v, Team& team) {
  constexpr int AT_ONCE = HALVES_AT_ONCE<SPLIT>;
  UNROLL for (int first = 0; first < 2; first += AT_ONCE) {
    float4 sum[AT_ONCE][4] = {};
    UNROLL for (int i = 0; i < TILES; ++i)
      if (v.reach >> i & 1) {
        TileHalves b = load_v<SPLIT, false>(v, i), a = to_halves<SPLIT>(c[i]);
        UNROLL for (int p = 0; p < AT_ONCE; ++p) add_inner<SPLIT>(sum[p], a, first + p, b);
      }
    UNROLL for (int p = 0; p < AT_ONCE; ++p) store_partial(first + p, sum[p]);
  }
  float2 x[PAIRS];
  sum_partials(x);
  team.sum(x, v.lowest);
  UNROLL for (int i = 0; i < PAIRS; ++i) {
    Pair at(i);
    float scale = at.row() >= v.first_column ? 1 / V_SCALE : 0.f;
    to_halves<true>(at.column(0) >= v.first ? x[i].x * scale : 0.f, at.column(1) >= v.first ? x[i].y * scale : 0.f,
                    shared().w.hi[at.row_group][at.column_group][at.lane],
                    shared().w.lo[at.row_group][at.column_group][at.lane]);
  }
  __syncthreads();
}

// Y^T = -W^T T, or with T^T to go BACKWARD. It is small, so it is always split.
template <bool SPLIT, bool BACKWARD> DEVICE void weigh(const StoredSquare& t, int warp) {
  constexpr float SCALE = -1 / (SPLIT ? T_SCALE : T_SCALE * V_SCALE);
  UNROLL for (int first = 0; first < 8; first += WARPS) {
    int p = (first + warp) >> 2, q = warp & 3;
    if (p >= 2) break;
    SquareRows w = load_rows<true>(shared().w, p);
    u32 hi[4], lo[4];
    load_group<BACKWARD>(hi, t.hi, q), load_group<BACKWARD>(lo, t.lo, q);
    float4 a = {}, b = {}, c = {};
    add_product(a, w.hi, hi[0], hi[1], hi[2], hi[3]);
    add_product(b, w.lo, hi[0], hi[1], hi[2], hi[3]);
    add_product(c, w.hi, lo[0], lo[1], lo[2], lo[3]);
    auto put = [&](int group, float first_value, float second_value) {
      u32 y_hi, y_lo;
      to_halves<SPLIT>(SCALE * first_value, SCALE * second_value, y_hi, y_lo);
      shared().y.hi[group][q][lane_id()] = y_hi;
      if (SPLIT) shared().y.lo[group][q][lane_id()] = y_lo;
    };
    put(2 * p, a.x + (b.x + c.x), a.y + (b.y + c.y));
    put(2 * p + 1, a.z + (b.z + c.z), a.w + (b.w + c.w));
  }
  __syncthreads();
}

// C^T += Y^T V^T
template <bool SPLIT> DEVICE void update(Block& c, const Reflectors& v) {
  constexpr int AT_ONCE = HALVES_AT_ONCE<SPLIT>;
  UNROLL for (int first = 0; first < 2; first += AT_ONCE) {
    SquareRows y[AT_ONCE];
    UNROLL for (int p = 0; p < AT_ONCE; ++p) y[p] = load_rows<SPLIT>(shared().y, first + p);
    UNROLL for (int i = 0; i < TILES; ++i)
      if (v.reach >> i & 1) {
        TileHalves b = load_v<SPLIT, true>(v, i);
        UNROLL for (int p = 0; p < AT_ONCE; ++p)
          UNROLL for (int s = 0; s < 2; ++s) {
            float4 x = quarter(c[i], first + p, s), d = {};
            if (SPLIT) {
              add_product(d, y[p].lo, b.hi, s), add_product(d, y[p].hi, b.lo, s), add_product(d, y[p].hi, b.hi, s);
              x.x += d.x / V_SCALE, x.y += d.y / V_SCALE, x.z += d.z / V_SCALE, x.w += d.w / V_SCALE;
            } else {
              add_product(x, y[p].hi, b.hi, s);
            }
            set_quarter(c[i], first + p, s, x);
          }
      }
  }
}

// Multiply by the panel's Q^T, or by its Q to go BACKWARD.
template <bool SPLIT, bool BACKWARD = false> DEVICE void reflect(Block& c, const Reflectors& v, Team& team) {
  project<SPLIT>(c, v, team);
  weigh<SPLIT, BACKWARD>(*v.t, team.warp);
  update<SPLIT>(c, v);
}
""",
    'task.cuh': r"""// A task is one block of 32 columns of one matrix, kept in registers from its load to its store.
// When the rows outnumber one thread block's registers, a team of thread blocks shares the task.
// WARPS, TILES (of 16 rows, per warp), RESIDENT (thread blocks per SM) and TEAMS come from the launcher.
#pragma once
#include "fragments.cuh"

constexpr int THREADS = 32 * WARPS, SPAN = WARPS * TILES, ROWS = 16 * SPAN;
static_assert(WARPS == 4 || WARPS == 8 || WARPS == 16, "a square's 512 pairs are shared out evenly");

// Powers of two that keep both halves of each operand within FP16's normal range.
constexpr int NORM_EXPONENT = 12;  // every column's 2-norm starts just under 2^12
constexpr float V_SCALE = 4096.f;  // |v| <= 1
constexpr float T_SCALE = 1024.f;  // |t| <= 33

// What a finished panel says of itself.
constexpr u32 READY = 1, LIVE = 2, HAS_LO = 4;

struct Job {
  const float* a;
  float* out;  // H or Q: row-major, with rows padded to a multiple of 4
  float* tau;
  StoredTile* v_hi;
  StoredTile* v_lo;
  StoredSquare* t;
  // The next four start as zeros.
  u32* status;  // [matrix][member][block]
  u32* norms;   // [matrix][block]: the block's 1-norm, as the upper word of a double, plus one
  u32* ticket;
  ulonglong2* mail;
  i64 a_matrix, a_row, a_column;  // strides
  int batch, m, n, out_columns, members, wave;
  int tiles, blocks, panels, v_tiles;  // in one matrix
  float fp16_limit, drop_limit, growth_budget;  // see columns.cuh
};

struct Shared {
  StoredTile v[WARPS][2][TILES];  // each warp's own rows of V: hi and lo, or this panel's hi and the next's
  union {
    float4 partial[WARPS][2][4][32];
    double2 norms[WARPS][PANEL];
    struct { float pivot_row[PANEL][PANEL], r[PANEL][PANEL], inverse[2 * PANEL][PANEL]; } gram;
  };
  union {
    StoredSquare w;
    float total[PANEL][PANEL + 4];
  };
  StoredSquare y;
  union {
    StoredSquare t[2];
    struct { StoredSquare t; float r[PANEL][PANEL]; } own;
  };
  u32 ticket;
  int end;

  // The panel's top 32 rows, astride the idle V buffers of the two warps that hold them.
  DEVICE float* top(int row) { return reinterpret_cast<float*>(v[1]) + PANEL * (row - 16); }
};
static_assert(sizeof(Shared) == SHARED_BYTES, "the launcher must ask for this much");

DEVICE Shared& shared() { return shared_memory<Shared>(); }

using Block = Tile[TILES];

struct Task {
  u32 ticket;
  int matrix, block, member;
  int warp;   // through a shuffle, which tells the compiler that branches on it keep a warp together
  int shift;  // rotates the tiles, so that the diagonal is in tile 0 of warps 0 and 1

  // Tasks start in ticket order and wait only for lower tickets or for their own team, so none waits
  // for ever. A wave of matrices advances block by block, which keeps their V in L2.
  DEVICE static Task take(const Job& job) {
    if (thread_id() == 0) shared().ticket = atomicAdd(job.ticket, 1u);
    __syncthreads();
    Task task;
    task.ticket = from_lane(shared().ticket, 0);
    task.warp = from_lane(warp_id(), 0);
    u32 members = TEAMS ? job.members : 1, index = task.ticket / members;
    u32 per_wave = job.wave * ((job.out_columns + PANEL - 1) / PANEL), within = index % per_wave;
    u32 first = index / per_wave * job.wave, size = min(u32(job.wave), job.batch - first);
    task.member = task.ticket % members;
    task.block = within / size;
    task.matrix = first + within % size;
    task.shift = task.has_diagonal() ? 2 * task.block - task.member * SPAN : 0;
    return task;
  }

  DEVICE bool has_diagonal() const { return 2 * block / SPAN == member; }
  DEVICE bool in_diagonal_warp() const { return has_diagonal() && warp < 2; }

  // Which 16 rows of the matrix this warp's tile i holds.
  DEVICE int tile(int i) const {
    int local = shift + i * WARPS + warp;
    return member * SPAN + (local < SPAN ? local : local - SPAN);
  }

  // Bit i says whether the panel's reflectors reach tile i.
  DEVICE u32 reach(const Job& job, int panel) const {
    u32 mask = 0;
    UNROLL for (int i = 0; i < TILES; ++i) mask |= u32(tile(i) >= 2 * panel && tile(i) < job.tiles) << i;
    return mask;
  }
};

// Where a member keeps a panel's status and T.
DEVICE u32 panel_index(const Job& job, u32 matrix, int member, int panel) {
  return (TEAMS ? matrix * job.members + member : matrix) * job.panels + panel;
}

// Where tile 0 of a panel's V would be. Tiles above the diagonal take no room.
DEVICE u32 v_index(const Job& job, u32 matrix, int panel) {
  return matrix * job.v_tiles + panel * (job.tiles - panel - 1);
}
""",
    'team.cuh': r"""// Sums over all the rows of a task: first over a thread block's warps, then over its team.
// Both go in a fixed order, so every member, and every run, gets the same bits.
#pragma once
#include "task.cuh"

constexpr int PAIRS = PANEL * PANEL / 2 / THREADS;  // of a square's entries, for each thread
constexpr int MAILBOX = 2 * PAIRS * THREADS;        // room for two squares

// Members trade words through L2. Each word travels with the number of its round, so no fence is needed.
// Two mailboxes alternate: nobody can post round r + 2 until everybody has read round r.
struct Team {
  ulonglong2* mail;
  int warp, member, members;
  int first = 0;  // the lowest member that took part in the last round
  u32 round = 0;

  DEVICE Team(const Job& job, const Task& task)
      : mail(job.mail + i64(task.ticket - task.member) * 2 * MAILBOX + thread_id()),
        warp(task.warp), member(task.member), members(job.members) {}

  DEVICE bool alone() const { return !TEAMS || first == members - 1; }

  template <int N> DEVICE void post(const float2 (&x)[N]) {
    u64 stamp = u64(++round) << 32;
    UNROLL for (int i = 0; i < N; ++i)
      store_relaxed(box(member) + i * THREADS, stamp | __float_as_uint(x[i].x), stamp | __float_as_uint(x[i].y));
  }

  // Call take(i, value) for pair i of each member in turn.
  template <int N, class Take> DEVICE void collect(Take take) {
    constexpr int AT_ONCE = N <= 2 ? 4 : N <= 4 ? 2 : 1;
    for (int from = first; from < members; from += AT_ONCE) {
      ulonglong2 got[AT_ONCE][N];
      bool complete;
      do {
        complete = true;
        UNROLL for (int k = 0; k < AT_ONCE; ++k)
          UNROLL for (int i = 0; i < N; ++i) {
            got[k][i].x = got[k][i].y = u64(round) << 32;
            if (from + k < members) got[k][i] = load_relaxed(box(from + k) + i * THREADS);
          }
        UNROLL for (int k = 0; k < AT_ONCE; ++k)
          UNROLL for (int i = 0; i < N; ++i)
            complete &= u32(got[k][i].x >> 32) == round && u32(got[k][i].y >> 32) == round;
      } while (!__all_sync(ALL_LANES, complete));
      UNROLL for (int k = 0; k < AT_ONCE; ++k)
        UNROLL for (int i = 0; i < N; ++i)
          take(i, make_float2(__uint_as_float(u32(got[k][i].x)), __uint_as_float(u32(got[k][i].y))));
    }
  }

  // Add up x over the team. Members below `lowest` have left, or leave with this round.
  template <int N> DEVICE void sum(float2 (&x)[N], int lowest) {
    if (alone()) return;
    post(x);
    UNROLL for (int i = 0; i < N; ++i) x[i] = make_float2(0.f, 0.f);
    collect<N>([&](int i, float2 other) { x[i].x += other.x, x[i].y += other.y; });
    first = lowest;
  }

  // A last round of zeros tells the others that this member has read all its mail.
  DEVICE void leave() {
    float2 zeros[2 * PAIRS] = {};
    if (!alone()) post(zeros);
  }

 private:
  DEVICE ulonglong2* box(int of) const { return mail + (2 * of + (round & 1)) * MAILBOX; }
};

// The lowest member that holds rows of a panel.
DEVICE int lowest_member(int panel) { return 2 * panel / SPAN; }

DEVICE void store_partial(int p, const float4 (&sum)[4]) {
  float4* to = shared().partial[warp_id()][p][0] + lane_id();
  UNROLL for (int q = 0; q < 4; ++q) to[32 * q] = sum[q];
}

// Where pair i of this thread lies in a square.
struct Pair {
  int row_group, column_group, lane;
  DEVICE explicit Pair(int i) {
    int index = thread_id() + i * THREADS;
    row_group = (index >> 8) * 2 + (index & 1), column_group = index >> 6 & 3, lane = index >> 1 & 31;
  }
  DEVICE int row() const { return (lane & 28) + row_group; }
  DEVICE int column(int second) const { return 8 * (lane & 3) + 4 * second + column_group; }
};

// The sums of the warps' partial squares, in x[0 .. PAIRS).
template <int N> DEVICE void sum_partials(float2 (&x)[N]) {
  __syncthreads();
  UNROLL for (int i = 0; i < PAIRS; ++i) {
    const float2* parts = reinterpret_cast<const float2*>(shared().partial) + thread_id() + i * THREADS;
    float2 sum[2] = {parts[0], parts[512]};
    UNROLL for (int warp = 2; warp < WARPS; ++warp)
      sum[warp & 1].x += parts[512 * warp].x, sum[warp & 1].y += parts[512 * warp].y;
    x[i] = make_float2(sum[0].x + sum[1].x, sum[0].y + sum[1].y);
  }
}

template <int N> DEVICE void store_total(const float2 (&x)[N]) {
  UNROLL for (int i = 0; i < PAIRS; ++i) {
    Pair pair(i);
    shared().total[pair.row()][pair.column(0)] = x[i].x;
    shared().total[pair.row()][pair.column(1)] = x[i].y;
  }
  __syncthreads();
}
""",
    'tiny.cu': r"""// Householder QR of matrices up to 32 x 32, in FP32: a warp for each matrix, and a lane for each column.
#include "numbers.cuh"

constexpr int SIDE = 32;

struct TinyJob {
  const float* a;
  float* h;  // row-major, like Q
  float* tau;
  float* q;
  i64 a_matrix, a_row, a_column, batch;
  int m, n, q_columns;
};

// A column from the current row down. Each step moves it up by one register.
struct Column {
  float x[SIDE];
  Scale undo;
  float v_scale = 0.f, tau = 0.f;

  // Reflects with column j, whose entries all lie in the first HEIGHT registers. Returns this column's H[j].
  template <int HEIGHT> DEVICE float step(int j) {
    const int lane = lane_id();
    float v[HEIGHT], dots[4] = {};
    UNROLL for (int i = 0; i < HEIGHT; ++i) v[i] = from_lane(x[i], j);
    UNROLL for (int i = 1; i < HEIGHT; ++i) dots[i & 3] = fmaf(v[i], x[i], dots[i & 3]);
    const float dot = (dots[0] + dots[1]) + (dots[2] + dots[3]), below = from_lane(dot, j), alpha = v[0];
    const bool idle = below < 0x1p-100f;  // nothing, or 2^-80 of the column
    const float square = fmaf(alpha, alpha, below), root = refined_reciprocal_root(square);
    const float beta = idle ? alpha : alpha >= 0.f ? -square * root : square * root;
    const float scale = idle ? 0.f : reciprocal(alpha - beta), tau_j = idle ? 0.f : fmaf(fabsf(alpha), root, 1.f);
    const float w = lane > j ? tau_j * fmaf(dot, scale, x[0]) : 0.f;
    const float entry = lane < j ? x[0] * v_scale : undo(lane == j ? beta : x[0] - w);
    if (lane == j) v_scale = scale, tau = tau_j;
    UNROLL for (int i = 1; i < HEIGHT; ++i) x[i - 1] = fmaf(v[i], -w * scale, x[i]);
    x[HEIGHT - 1] = 0.f;
    return entry;
  }
};

DEVICE i64 own_matrix() { return i64(blockIdx.x) * WARPS + warp_id(); }

extern "C" __global__ void __launch_bounds__(32 * WARPS) tiny(const TinyJob job) {
  const i64 matrix = own_matrix();
  const int lane = lane_id(), m = job.m, n = job.n, steps = min(m, n);
  if (matrix >= job.batch) return;

  Column column;
  const float* a = job.a + matrix * job.a_matrix + lane * job.a_column;
  UNROLL for (int i = 0; i < SIDE; ++i) column.x[i] = i < m && lane < n ? __ldg(a + i * job.a_row) : 0.f;
  u32 largest = 0;  // as bits, among which NaN sorts highest
  UNROLL for (int i = 0; i < SIDE; ++i) largest = max(largest, __float_as_uint(fabsf(column.x[i])));
  const int exponent = 30 - exponent_of(__uint_as_float(largest));  // no square overflows or underflows
  Scale scale = Scale::of(exponent);
  if (__any_sync(ALL_LANES, largest >= 0x7f800000u)) scale.first = not_a_number();
  UNROLL for (int i = 0; i < SIDE; ++i) column.x[i] = scale(column.x[i]);
  column.undo = Scale::of(-exponent);

  float* h = job.h + matrix * m * n + lane;
  int j = 0;
  auto emit = [&](float entry) { if (lane < n) h[j * n] = entry; };
  ROLLED for (; j < steps && m - j > 24; ++j) emit(column.step<32>(j));
  ROLLED for (; j < steps && m - j > 16; ++j) emit(column.step<24>(j));
  ROLLED for (; j < steps && m - j > 8; ++j) emit(column.step<16>(j));
  ROLLED for (; j < steps; ++j) emit(column.step<8>(j));
  UNROLL for (int i = 0; i < SIDE; ++i, ++j) {
    if (j >= m) break;
    emit(column.x[i] * column.v_scale);
  }
  if (lane < steps) job.tau[matrix * steps + lane] = column.tau;
}

// Q, from the H and tau of `tiny`.
extern "C" __global__ void __launch_bounds__(32 * WARPS) tiny_q(const TinyJob job) {
  const i64 matrix = own_matrix();
  const int lane = lane_id(), m = job.m, n = job.n, steps = min(m, n);
  if (matrix >= job.batch) return;

  float reflector[SIDE], q[SIDE];
  const float tau = lane < steps ? job.tau[matrix * steps + lane] : 0.f;
  UNROLL for (int i = 0; i < SIDE; ++i) {
    q[i] = i == lane;
    reflector[i] = i > lane && i < m && lane < steps ? job.h[(matrix * m + i) * n + lane] : q[i];
  }
  ROLLED for (int j = steps - 1; j >= 0; --j) {
    float v[SIDE], dots[4] = {};
    UNROLL for (int i = 0; i < SIDE; ++i) v[i] = from_lane(reflector[i], j);
    UNROLL for (int i = 0; i < SIDE; ++i) dots[i & 3] = fmaf(v[i], q[i], dots[i & 3]);
    const float w = from_lane(tau, j) * ((dots[0] + dots[1]) + (dots[2] + dots[3]));
    UNROLL for (int i = 0; i < SIDE; ++i) q[i] = fmaf(v[i], -w, q[i]);
  }
  UNROLL for (int i = 0; i < SIDE; ++i)
    if (i < m && lane < job.q_columns) job.q[(matrix * m + i) * job.q_columns + lane] = q[i];
}
""",
}


# ====================================================================================================
# batched_qr/compiler.py
# Compiles the CUDA sources with the NVRTC that comes with torch, and keeps the results on disk.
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


def _strings(texts: Sequence[str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


def _read(program: ctypes.c_void_p, part: str) -> bytes:
    size = ctypes.c_size_t()
    getattr(_nvrtc(), f"nvrtcGet{part}Size")(program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    getattr(_nvrtc(), f"nvrtcGet{part}")(program, buffer)
    return buffer.raw


def compile_cubin(file: str, options: Sequence[str]) -> tuple[bytes, str]:
    """The machine code of one source file, and what the compiler said."""
    program = ctypes.c_void_p()
    headers = _strings(list(SOURCES.values())), _strings(list(SOURCES))
    _nvrtc().nvrtcCreateProgram(
        ctypes.byref(program), SOURCES[file].encode(), file.encode(), len(SOURCES), *headers
    )
    try:
        status = _nvrtc().nvrtcCompileProgram(program, len(options), _strings(options))
        log = _read(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise RuntimeError(f"NVRTC could not compile {file} with {' '.join(options)}:\n{log}")
        return _read(program, "CUBIN"), log
    finally:
        _nvrtc().nvrtcDestroyProgram(ctypes.byref(program))


def compiler_options(architecture: str, defines: Mapping[str, int]) -> list[str]:
    macros = [f"-D{name}={value}" for name, value in defines.items()]
    return [f"--gpu-architecture={architecture}", "--std=c++17", "-default-device", "-lineinfo", *macros]


def cached_cubin(file: str, options: Sequence[str]) -> bytes:
    """The same machine code, from the cache when it is there whole. A cache that cannot be written is skipped."""
    key = hashlib.sha256(repr((sorted(SOURCES.items()), file, options, torch.version.cuda)).encode())
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "batched_qr"
    path = folder / f"{key.hexdigest()[:32]}.bin"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    cubin, _ = compile_cubin(file, options)
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
            draft.write(hashlib.sha256(cubin).digest() + cubin)
        os.replace(draft.name, path)
    return cubin


# ====================================================================================================
# batched_qr/driver.py
# Loads and launches kernels through the CUDA driver, at a few microseconds a launch.
#
# `queue` is the driver's handle of the work queue to launch on; 0 is the device's default one.
# ====================================================================================================

_SHARED_OPT_IN, _DYNAMIC_SHARED_SIZE, _SHARED_PER_SM = 97, 8, 81  # the driver's attribute numbers
_LAUNCH_CONFIG = "7IPPI4x"  # CUlaunchConfig: grid, block, shared bytes, queue, attributes and their count

# launch(thread blocks, queue, *the fields of the kernel's one argument)
Launch = Callable[..., None]


class Device(Protocol):
    """What the routes need of a GPU."""

    sm_count: int
    shared_per_block: int
    shared_per_sm: int

    def kernel(self, file: str, name: str, defines: Mapping[str, int], fields: str) -> Launch:
        """`defines` holds WARPS and any SHARED_BYTES; `fields` is the argument's format for `struct`."""

    def zero(self, address: int, words: int, queue: int) -> None: ...


@functools.cache
def _libcuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(function: str, *arguments: Any) -> None:
    if status := getattr(_libcuda(), function)(*arguments):
        text = ctypes.c_char_p()
        _libcuda().cuGetErrorString(status, ctypes.byref(text))
        raise RuntimeError(f"{function} failed: {(text.value or b'unknown error').decode()} ({status}).")


class Gpu:
    def __init__(self, index: int) -> None:
        card = torch.cuda.get_device_properties(index)
        if card.major < 8:
            raise RuntimeError(f"{card.name} is sm_{card.major}{card.minor}, and these kernels need sm_80.")
        self._architecture = f"sm_{card.major}{card.minor}"
        self._handle, self._context = ctypes.c_int(), ctypes.c_void_p()
        _call("cuInit", 0)
        _call("cuDeviceGet", ctypes.byref(self._handle), index)
        _call("cuDevicePrimaryCtxRetain", ctypes.byref(self._context), self._handle)
        self.sm_count: int = card.multi_processor_count
        self.shared_per_block = self._attribute(_SHARED_OPT_IN)
        self.shared_per_sm = self._attribute(_SHARED_PER_SM)
        self._kernels: dict[str, Launch] = {}

    def kernel(self, file: str, name: str, defines: Mapping[str, int], fields: str) -> Launch:
        if (key := f"{name} {defines}") not in self._kernels:
            module, function = ctypes.c_void_p(), ctypes.c_void_p()
            shared = defines.get("SHARED_BYTES", 0)
            cubin = cached_cubin(file, compiler_options(self._architecture, defines))
            self._in_context("cuModuleLoadData", ctypes.byref(module), cubin)
            self._in_context("cuModuleGetFunction", ctypes.byref(function), module, name.encode())
            self._in_context("cuFuncSetAttribute", function, _DYNAMIC_SHARED_SIZE, shared)
            self._kernels[key] = self._launcher(function, 32 * defines["WARPS"], shared, fields)
        return self._kernels[key]

    def zero(self, address: int, words: int, queue: int) -> None:
        arguments = ctypes.c_void_p(address), 0, ctypes.c_size_t(words), ctypes.c_void_p(queue)
        self._in_context("cuMemsetD32Async", *arguments)

    def _launcher(self, function: ctypes.c_void_p, threads: int, shared: int, fields: str) -> Launch:
        layout = struct.Struct(_LAUNCH_CONFIG + fields)
        buffer = ctypes.create_string_buffer(layout.size + 8)
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(buffer) + struct.calcsize(_LAUNCH_CONFIG))
        fill, send, lock = layout.pack_into, _libcuda().cuLaunchKernelEx, threading.Lock()

        def launch(blocks: int, queue: int, *values: float) -> None:
            with lock:
                fill(buffer, 0, blocks, 1, 1, threads, 1, 1, shared, queue, 0, 0, *values)
                if send(buffer, function, parameters, None):  # perhaps another device is current, or none
                    self._in_context("cuLaunchKernelEx", buffer, function, parameters, None)

        return launch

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


@functools.cache
def gpu(index: int) -> Gpu:
    return Gpu(index)


# ====================================================================================================
# batched_qr/shapes.py
# How many rows a thread block holds, and how many matrices advance together.
# ====================================================================================================

WARPS_192 = 4  # knob: group=small device=cuda values=4,8
WARPS_384 = 8  # knob: group=small device=cuda values=4,8
WARPS_512 = 8  # knob: group=batch device=cuda values=4,8
WARPS_1024 = 16  # knob: group=batch device=cuda values=8,16
TEAM_ROWS = 1024  # knob: group=team device=cuda values=512,1024
TEAM_WARPS = 16  # knob: group=team device=cuda values=8,16
WAVE_TASKS = 3  # knob: group=wave device=cuda values=1,2,3,4,6

_RESERVED_SHARED = 1024  # bytes that the driver keeps for each thread block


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
        return 2048 * self.warps * self.tiles + 4096 * self.warps + 16912

    def resident(self, device: Device) -> int:
        """Thread blocks per SM, at no fewer than 128 registers a thread."""
        by_registers = 65536 // (32 * self.warps * max(128, 16 * self.tiles + 64))
        return min(by_registers, device.shared_per_sm // (self.shared_bytes + _RESERVED_SHARED))


def _holding(rows: int, warps: int) -> Shape:
    return Shape(warps, -(-rows // (16 * warps)))


SOLO_SHAPES = [
    Shape(4, 1),
    _holding(192, WARPS_192),
    Shape(4, 4),
    _holding(384, WARPS_384),
    _holding(512, WARPS_512),
    _holding(768, WARPS_1024),
    _holding(1024, WARPS_1024),
]
TEAM_SHAPES = [_holding(TEAM_ROWS, TEAM_WARPS), Shape(8, 4), Shape(4, 4)]


def choose_shape(device: Device, m: int) -> Shape:
    """The smallest shape that holds m rows, or else a team's, of those that the card has room for."""
    options = [shape for shape in SOLO_SHAPES if shape.rows >= m] + TEAM_SHAPES
    return next(shape for shape in options if shape.shared_bytes <= device.shared_per_block)


def wave_size(batch: int, teams_at_once: int) -> int:
    """Few enough matrices that their V stays in L2, and enough that tasks seldom wait for a panel."""
    waves = max(1, round(batch * WAVE_TASKS / teams_at_once))
    return -(-batch // min(waves, batch))


# ====================================================================================================
# batched_qr/blocked.py
# The general route, for any m × n: one launch of cuda/factor.cu, and one of cuda/form_q.cu for Q.
# ====================================================================================================

_PANEL, _TILE_BYTES, _SQUARE_BYTES, _MAIL_BYTES = 32, 1024, 4096, 32768  # as in cuda/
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
    """A new tensor whose rows start at multiples of 16 bytes."""
    return like.new_empty(batch, m, n) if n % 4 == 0 else like.new_empty(batch, m, n + -n % 4)[:, :, :n]


class BlockedRoute:
    def __init__(self, device: Device, batch: int, m: int, n: int, limits: Limits) -> None:
        shape = choose_shape(device, m)
        members, resident = _count(m, shape.rows), shape.resident(device)
        if members > device.sm_count:  # a team must be on the chip all at once
            raise ValueError(f"This GPU factors matrices of up to {device.sm_count * shape.rows:,} rows, not {m:,}.")
        self._device, self._shape, self._members, self._limits = device, (batch, m, n), members, limits
        self._defines = {
            "WARPS": shape.warps,
            "TILES": shape.tiles,
            "RESIDENT": resident,
            "TEAMS": int(members > 1),
            "SHARED_BYTES": shape.shared_bytes,
        }
        tiles, blocks, panels = _count(m, 16), _count(n, _PANEL), _count(min(m, n), _PANEL)
        v_tiles = panels * (tiles - panels + 1)
        self._counts = members, wave_size(batch, device.sm_count * resident // members), tiles, blocks, panels, v_tiles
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
        pointers = a.data_ptr(), out.data_ptr(), tau, *(work + at for at in self._offsets[:5]), post, post + 256
        sizes = *self._shape, columns, *self._counts
        kernel(self._tasks(columns), queue, *pointers, *a.stride(), *sizes, *self._limits)

    def _tasks(self, columns: int) -> int:
        return self._shape[0] * _count(columns, _PANEL) * self._members

    def _post_bytes(self, columns: int) -> int:
        return 256 + (self._tasks(columns) * _MAIL_BYTES if self._members > 1 else 0)

    def _kernel(self, name: str) -> Launch:
        return self._device.kernel(f"{name}.cu", name, self._defines, _JOB)


# ====================================================================================================
# batched_qr/tiny.py
# The route for matrices up to 32 × 32: one launch of cuda/tiny.cu.
# ====================================================================================================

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


# ====================================================================================================
# batched_qr/routes.py
# Chooses a GPU route from the sizes alone. Whatever depends on the data is decided on the device.
# ====================================================================================================

def make_route(device: Device, batch: int, m: int, n: int, contest: bool) -> TinyRoute | BlockedRoute:
    if max(m, n) <= TINY_SIDE:
        return TinyRoute(device, batch, m, n)
    return BlockedRoute(device, batch, m, n, contest_limits(min(m, n)) if contest else Limits())


@functools.lru_cache(maxsize=256)
def gpu_route(index: int, shape: tuple[int, int, int], contest: bool) -> TinyRoute | BlockedRoute:
    """A route holds sizes and compiled code: no memory on the device, and nothing of any input."""
    return make_route(gpu(index), *shape, contest)


# ====================================================================================================
# batched_qr/entry.py
# The contest's entry point.
# ====================================================================================================

def custom_kernel(data: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """(H, tau) of a (batch, n, n) FP32 tensor, as `torch.geqrf` defines them, on the default queue."""
    if data.dtype is not torch.float32 or data.ndim != 3:
        raise TypeError(f"Expected a 3-dimensional float32 tensor, not {data.dtype} {list(data.shape)}.")
    if data.is_cuda and data.numel():
        return gpu_route(data.get_device(), data.shape, True).geqrf(data, 0)
    return cpu_geqrf(data)
