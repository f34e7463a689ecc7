// The serial part of a panel P, on 32 x 32 data.
//
// R is the Cholesky factor of P^T P, with the signs that Householder would choose. If the top of P, less R,
// has the LU factors L U, then the reflectors are the part of P U^-1 below the diagonal.
//
// Four warps do Cholesky, and four follow one step behind with LU. Each holds eight rows, with a column in each
// lane. In a step, the warp that owns the next four rows eliminates with them and posts what it did, while the
// others catch up with the step before.
#pragma once
#include "task.cuh"

constexpr int STEP = 4, STEPS = PANEL / STEP;
constexpr int SERIAL_WARPS = WARPS < 2 * CREW ? CREW : 2 * CREW;

// Columns [first, width) of the panel are still to do, and the others act as columns of I. Rounding errors grow
// with the square of |D U^-1 e_j|, where D holds the columns' norms. A pass ends before that passes `growth`.
struct Pass {
  int first, width;
  float growth;
  DEVICE bool covers(int column) const { return column >= first && column < width; }
  DEVICE bool is_whole() const { return width - first == PANEL; }
};

// The rows of a step come first, so the loop over the steps stays rolled and yet indexes no register at run time.
struct Rows {
  const int warp, lane;
  float x[2 * STEP];
  bool swapped = false;

  DEVICE int row(int i) const { return 2 * STEP * warp + i; }
  DEVICE bool owns(int step) const { return step >> 1 == warp; }

  DEVICE void swap_halves_if(bool wanted) {
    if (!wanted) return;
    UNROLL for (int i = 0; i < STEP; ++i) {
      const float other = x[i + STEP];
      x[i + STEP] = x[i], x[i] = other;
    }
    swapped = !swapped;
  }
};

// Leaves R in `own.r`, without its signs and still boosted.
struct Cholesky : Rows {
  float floor;  // A pivot under this ends the pass. It is raised to it, which keeps every number finite.

  DEVICE void start(const Pass& pass) {
    UNROLL for (int i = 0; i < 2 * STEP; ++i) x[i] = shared().total[row(i)][lane];
    floor = shared().total[lane][lane] * reciprocal(8 * pass.growth);
    if (pass.is_whole()) return;
    UNROLL for (int i = 0; i < 2 * STEP; ++i)
      if (!pass.covers(lane) || !pass.covers(row(i))) x[i] = row(i) == lane;
    if (!pass.covers(lane)) floor = 0.f;
  }

  // Returns false in the lane of a pivot that was raised.
  DEVICE bool lead(int step, int first) {
    swap_halves_if(step & 1);
    const int j = STEP * step;
    float r[STEP];
    bool sound = true;
    UNROLL for (int t = 0; t < STEP; ++t) {
      const float pivot = from_lane(fmaxf(x[t], floor), j + t), root = reciprocal_root(pivot);
      const float multiple = x[t] * root * root;
      r[t] = (lane == j + t ? pivot : x[t]) * root;
      sound &= lane != j + t || x[t] > floor;
      UNROLL for (int i = t + 1; i < 2 * STEP; ++i) x[i] = fmaf(from_lane(x[t], j + i), -multiple, x[i]);
      if (j + t >= first) shared().own.r[j + t][lane] = r[t];
    }
    store_floats(shared().board.r[step][lane], r);
    return sound;
  }

  DEVICE void follow(int step) {
    float r[STEP], other[STEP];
    load_floats(r, shared().board.r[step][lane]);
    UNROLL for (int i = 0; i < 2 * STEP; ++i) {
      load_floats(other, shared().board.r[step][row(i)]);
      UNROLL for (int t = 0; t < STEP; ++t) x[i] = fmaf(other[t], -r[t], x[i]);
    }
  }
};

// Leaves V_SCALE U^-T in `y`, the signs of R's rows in `negated`, and each column's growth beside `total`.
// A row of the top that is done leaves its register to a row of U^-1, which takes the same column operations.
struct LowerUpper : Rows {
  DEVICE void start(const Pass& pass) {
    UNROLL for (int i = 0; i < 2 * STEP; ++i) x[i] = pass.covers(lane) ? shared().own.top[row(i)][lane] : 0.f;
  }

  DEVICE void lead(int step) {
    swap_halves_if(step & 1);
    const int j = STEP * step;
    float r[STEP], inverse[STEP], multiple[STEP];
    load_floats(r, shared().board.r[step][lane]);
    UNROLL for (int t = 0; t < STEP; ++t) {
      const float alpha = from_lane(x[t], j + t), sign = copysignf(1.f, alpha);
      inverse[t] = reciprocal(fmaf(sign, shared().board.r[step][j + t][t], alpha));
      multiple[t] = (lane > j + t ? fmaf(sign, r[t], x[t]) : 0.f) * inverse[t];
      UNROLL for (int k = 1; k < 2 * STEP; ++k) take(x[(t + k) % (2 * STEP)], j + t, multiple[t]);
      x[t] = lane == j + t ? 1.f : -multiple[t];
    }
    store_floats(shared().board.multiples[step][lane], multiple);
    if (lane == 0) store_floats(shared().board.inverse + j, inverse);
  }

  DEVICE void follow(int step) {
    float multiple[STEP];
    load_floats(multiple, shared().board.multiples[step][lane]);
    UNROLL for (int t = 0; t < STEP; ++t)
      UNROLL for (int i = 0; i < 2 * STEP; ++i) take(x[i], STEP * step + t, multiple[t]);
  }

  DEVICE void finish(int first, int end) {
    swap_halves_if(swapped);
    const bool reached = lane >= STEP * first && lane < STEP * end;
    const float inverse = reached ? V_SCALE * shared().board.inverse[lane] : 0.f;
    const u32 negated = __ballot_sync(ALL_LANES, inverse > 0.f);
    if (warp == 0 && lane == 0) shared().negated = negated;
    float growth = reached ? 0.f : not_a_number();
    UNROLL for (int i = 0; i < 2 * STEP; ++i) {
      x[i] *= 2 * warp + i / STEP < end ? inverse : 0.f;
      growth = fmaf(x[i] * x[i], shared().total[row(i)][row(i)], growth);
    }
    shared().total[lane][PANEL + warp] = growth / (V_SCALE * V_SCALE);
    const int at = StoredSquare::block(lane & 3, 0) + (lane & 28) + warp;
    UNROLL for (int q = 0; q < 4; ++q)
      to_halves<true>(x[q], x[q + 4], shared().y.hi[at + StoredSquare::block(0, q)],
                      shared().y.lo[at + StoredSquare::block(0, q)]);
  }

 private:
  DEVICE static void take(float& entry, int column, float multiple) {
    entry = fmaf(from_lane(entry, column), -multiple, entry);
  }
};

// A thread block with few warps gives them both jobs, in opposite orders so that they seldom lead in both.
template <bool CHOLESKY, bool LU> DEVICE void factor_square(const Pass& pass, int warp) {
  Cholesky cholesky = {{warp, lane_id()}};
  LowerUpper lu = {{CREW - 1 - warp, lane_id()}};
  if (CHOLESKY) cholesky.start(pass);
  if (LU) lu.start(pass);
  const int first = pass.first >> 2;
  int end = (pass.width + STEP - 1) >> 2;
  ROLLED for (int step = first;; ++step) {
    bool sound = true;
    if (CHOLESKY && step < end) {
      if (step > first && step <= 2 * warp) cholesky.follow(step - 1);
      if (cholesky.owns(step)) sound = cholesky.lead(step, pass.first);
    }
    if (LU && step - 2 >= first && !lu.owns(step - 2)) lu.follow(step - 2);
    if (step > end) break;
    if (LU && step > first && lu.owns(step - 1)) lu.lead(step - 1);
    if (!all_in_first_warps<SERIAL_WARPS>(sound)) end = step + 1;
  }
  if (LU) lu.finish(first, end);
}

DEVICE int pass_end(const Pass& pass) {
  const int lane = lane_id();
  float growth[CREW];
  load_floats(growth, shared().total[lane] + PANEL);
  const bool safe = lane < pass.width && (growth[0] + growth[1]) + (growth[2] + growth[3]) <= pass.growth;
  const u32 unsafe = __ballot_sync(ALL_LANES, lane > pass.first && !safe);
  return unsafe ? __ffs(unsafe) - 1 : PANEL;
}
