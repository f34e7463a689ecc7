// Turns a pass's columns into reflectors V, and makes their T, once gram.cuh has left R and U^-1.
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
