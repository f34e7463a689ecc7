// Applies a panel's reflectors to a task's columns C, in compact WY form: C -= V T^T (V^T C).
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
