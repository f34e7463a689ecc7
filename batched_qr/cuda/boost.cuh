// A column whose remainder has shrunk is boosted by a power of two, back into FP16's range. What is still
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
