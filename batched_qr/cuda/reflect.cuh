// Applies a panel's reflectors to a task's columns C, in compact WY form: C -= V T^T (V^T C).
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
    load_group<!BACKWARD>(hi, t.hi, q), load_group<!BACKWARD>(lo, t.lo, q);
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
