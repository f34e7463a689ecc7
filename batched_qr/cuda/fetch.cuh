// Copies a panel's V and T to shared memory: each warp its own rows, or the copy engine all of them.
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
