// The serial part of a panel P, on 32 x 32 data.
//
// R is the Cholesky factor of P^T P, with the signs that Householder would choose. If the top of P, less R,
// has the LU factors L U, then the reflectors are the part of P U^-1 below the diagonal.
//
// Four warps do Cholesky, four columns a step, and four follow them with LU. Lane c of the w-th holds rows
// w, w + 4, ... of column c. Every thread factors the 4 x 4 pivot block for itself, so a step needs just one
// barrier. Each step moves the rows up by one register: the loop stays rolled, and yet indexes no register at
// run time. Unrolled, it would wait for its instructions.
//
// Past the end of a pass the numbers are junk, and may overflow. So nothing flows from a column to an earlier
// one, not even times zero.
#pragma once
#include "task.cuh"

// Columns [first, width) of the panel are still to do, and the others act as columns of I. Rounding errors grow
// with the square of |D U^-1 e_j|, where D holds the columns' norms. That is column j's growth.
struct Pass {
  int first, width;
  DEVICE bool covers(int column) const { return column >= first && column < width; }
};

// Where a column lies on the board at a step. The step's own four come first.
DEVICE int place_of(int column, int step) { return (column - CREW * step) & (PANEL - 1); }

// A step's four rows, at its four columns and at this lane's own: [column][row].
constexpr int OWN = CREW;
template <int N> DEVICE void load_pivot_rows(float (&x)[N][CREW], const float (*posted)[CREW], int own) {
  UNROLL for (int c = 0; c <= OWN; ++c) load_floats(x[c], posted[c == OWN ? own : c]);
}

// For a draft, both factorisations also invert: they treat the columns of I as further ones of their matrix.
// A warp's first tile of `v` holds its rows of R^-T, or of the negated inverse of the top of P less R.
DEVICE float& own_inverse(int step) {
  return reinterpret_cast<float*>(shared().v[0][0] + warp_id())[32 * step + lane_id()];
}

// Whether a warp's eight rows of an inverse, scaled for unit columns, would magnify errors little.
constexpr float MOST_STRAIN = 2.5f;  // their mean square; each lane gives its share
DEVICE bool is_tame(float squares) {
  UNROLL for (int d = 1; d < 32; d *= 2) squares += __shfl_xor_sync(ALL_LANES, squares, d);
  return squares <= STEPS * MOST_STRAIN;
}

constexpr float LOST = 0x1p-14f;  // the share of a squared norm that is too little to go on with

// Leaves R in the upper half of `own.r`, without its signs and still boosted. It may be `followed` by LU.
// If it is WARY and a column before `vital` is LOST, it gives up, and tells LU by a negative pivot.
//
// The next step waits only for its own rows, so each thread also works out the column of R that its row there
// needs. The later rows are brought up to date a step late, while the roots are on their way.
template <bool INVERTS, bool WARY> OUT_OF_LINE bool cholesky(Pass pass, bool followed, int vital) {
  hold_ids();
  if (INVERTS) pass = {0, PANEL}, followed = true;  // as they always are; constants take no registers
  constexpr int NEXT = OWN + 1, UNIT = NEXT + 1;
  const int warp = warp_id(), lane = lane_id(), first = pass.first >> 2, top = CREW * first + warp;
  float g[STEPS], unit[STEPS], r[UNIT + 1][CREW] = {}, squares = 0.f;
  UNROLL for (int k = 0; k < STEPS; ++k) unit[k] = top + CREW * k == lane;
  UNROLL for (int k = 0; k < STEPS; ++k) g[k] = (shared().total + top)[CREW * k][lane];  // the last may be junk
  if (pass.width - pass.first < PANEL)
    UNROLL for (int k = 0; k < STEPS; ++k)
      if (!pass.covers(lane) || !pass.covers(top + CREW * k)) g[k] = top + CREW * k == lane;
  Board::Step* posted = shared().board.steps + first;
  int own = place_of(lane, first);
  posted->gram[own][warp] = g[0], posted->r_before[own][warp] = 0.f;
  if (INVERTS) posted->unit[lane][warp] = unit[0];
  float spare = lane >= pass.first && lane < vital ? (1 - LOST) * shared().total[lane][lane] : not_a_number();
  bool lost = false;
  ROLLED for (int step = first; CREW * step < pass.width && !lost; ++step) {
    const float before[CREW] = {r[OWN][0], r[OWN][1], r[OWN][2], r[OWN][3]};
    const float unit_before[CREW] = {r[UNIT][0], r[UNIT][1], r[UNIT][2], r[UNIT][3]};
    sync_warps<CREW>();
    load_pivot_rows(r, posted->gram, own);
    load_floats(r[NEXT], posted->gram[CREW + warp]);
    if (INVERTS) load_floats(r[UNIT], posted->unit[lane]);
    UNROLL for (int t = 0; t < CREW; ++t) subtract_if(lane > CREW * (step - 1) + t, spare, before[t], before[t]);
    lost = WARY && __any_sync(ALL_LANES, spare < 0.f);
    UNROLL for (int k = 1; k < STEPS; ++k) {
      float other[CREW];
      load_floats(other, posted->r_before[CREW * k + warp]);
      g[k - 1] = g[k], unit[k - 1] = unit[k];
      UNROLL for (int t = 0; t < CREW; ++t) g[k - 1] = fmaf(-other[t], before[t], g[k - 1]);
      UNROLL for (int t = 0; t < CREW; ++t) unit[k - 1] = fmaf(-other[t], unit_before[t], unit[k - 1]);
    }
    UNROLL for (int t = 0; t < CREW; ++t) {
      const float root = reciprocal_root(r[t][t]);
      UNROLL for (int c = t + 1; c <= UNIT; ++c) {
        r[c][t] *= root;
        UNROLL for (int i = t + 1; i < CREW && i <= c; ++i) r[c][i] = fmaf(-r[i][t], r[c][t], r[c][i]);
      }
      g[0] = fmaf(-r[NEXT][t], r[OWN][t], g[0]), unit[0] = fmaf(-r[NEXT][t], r[UNIT][t], unit[0]);
    }
    ++posted, own = place_of(own, 1);
    if (lost) r[OWN][0] = -1.f;
    if (lane >> 3 == warp) store_floats(posted->r_before[own], r[OWN]);
    posted->gram[own][warp] = g[0];
    if (INVERTS) posted->unit[lane][warp] = unit[0];
    if (SERIAL_WARPS > CREW && followed) hand_over(step);
    const float inverse = warp & 2 ? (warp & 1 ? r[UNIT][3] : r[UNIT][2]) : warp & 1 ? r[UNIT][1] : r[UNIT][0];
    if (INVERTS) own_inverse(step) = inverse;
  }
  sync_warps<CREW>();
  UNROLL for (int step = 0; step < STEPS; ++step)
    g[step] = shared().board.steps[step + 1].r_before[place_of(lane, step + 1)][warp];
  const u32 rows = (ALL_LANES << pass.first & ALL_LANES >> (PANEL - 1 - min(lane, pass.width - 1))) >> warp;
  UNROLL for (int step = 0; step < STEPS; ++step)
    if (rows >> CREW * step & 1) shared().own.r[CREW * step + warp][lane] = g[step];
  UNROLL for (int step = 0; step < STEPS; ++step) squares = fmaf(own_inverse(step), own_inverse(step), squares);
  return INVERTS && is_tame(squares * shared().total[lane][lane]);
}

// Leaves V_SCALE U^-T in `y`, the signs of R's rows in `negated`, and each column's growth beside `total`.
// Rows of the top that are done leave their registers to rows of U^-1, which take the same column operations.
template <bool INVERTS, bool WARY> OUT_OF_LINE bool lower_upper(Pass pass) {
  hold_ids();
  if (INVERTS) pass = {0, PANEL};
  const int warp = warp_id() % CREW, lane = lane_id();
  int step = pass.first >> 2;
  float b[STEPS], unit[STEPS];
  UNROLL for (int k = 0; k < STEPS; ++k) {
    const int row = CREW * (step + k) + warp;
    b[k] = pass.covers(lane) && row < PANEL ? shared().own.top[row][lane] : 0.f;
    unit[k] = row == lane;
  }
  auto& columns = shared().board.columns[warp];
  float* inverses = shared().board.inverses[warp];
  inverses[lane] = 0.f;
  Board::Step* posted = shared().board.steps + step;
  posted->top[place_of(lane, step)][warp] = b[0];
  if (INVERTS) posted->unit[PANEL + lane][warp] = unit[0];
  bool lost = false;
  ROLLED for (int past = lane - CREW * step; CREW * step < pass.width && !lost; ++step, past -= CREW) {
    float r[OWN + 1][CREW], u[OWN + 1][CREW], inverse[CREW], column[STEPS], x[CREW] = {};
    if (SERIAL_WARPS > CREW) take_over(step);
    else sync_warps<CREW>();
    load_pivot_rows(u, posted->top, past & (PANEL - 1));
    if (INVERTS) load_floats(x, posted->unit[PANEL + lane]);
    const int own = place_of(past, 1);
    ++posted;
    UNROLL for (int c = 0; c <= OWN; ++c) load_floats(r[c], posted->r_before[c == OWN ? own : place_of(c, 1)]);
    b[0] = past == warp, unit[0] = 0.f, lost = WARY && __any_sync(ALL_LANES, r[0][0] < 0.f);
    if (u32(past) < CREW) store_floats(columns[past], b);
    __syncwarp();
    UNROLL for (int t = 0; t < CREW; ++t) {
      const float sign = copysignf(1.f, u[t][t]), size = reciprocal(fabsf(u[t][t]) + r[t][t]);
      inverse[t] = sign * size, x[t] *= inverse[t];
      UNROLL for (int i = t + 1; i < CREW; ++i) x[i] = fmaf(-u[t][i], x[t], x[i]);
      UNROLL for (int c = t + 1; c <= OWN; ++c) {
        u[c][t] = fmaf(sign, u[c][t], r[c][t]) * size;
        UNROLL for (int i = t + 1; i < CREW; ++i) u[c][i] = fmaf(-u[t][i], u[c][t], u[c][i]);
      }
    }
    UNROLL for (int t = CREW - 1; t >= 0; --t) {
      load_floats(column, columns[t]);
      UNROLL for (int i = t - 1; i >= 0; --i) subtract_if(past > t, u[OWN][i], u[t][i], u[OWN][t]);
      UNROLL for (int k = 0; k < STEPS; ++k) subtract_if(past > t, b[k], column[k], u[OWN][t]);
      UNROLL for (int i = t - 1; i >= 0; --i) x[i] = fmaf(-u[t][i], x[t], x[i]);
      UNROLL for (int k = 0; k < STEPS; ++k) unit[k] = fmaf(-column[k], x[t], unit[k]);
    }
    posted->top[own][warp] = b[1];
    if (INVERTS) posted->unit[PANEL + lane][warp] = unit[1];
    shift_in(b, b[0]), shift_in(unit, unit[0]);
    if (lane == 0) store_floats(inverses + CREW * step, inverse);
  }

  __syncwarp();
  const float inverse = V_SCALE * inverses[lane];
  const u32 negated = __ballot_sync(ALL_LANES, inverse > 0.f);
  if (warp == 0 && lane == 0) shared().negated = negated;
  ROLLED for (; step < STEPS && !INVERTS; ++step) shift_in(b, 0.f);
  float growth = 0.f, squares = 0.f;
  UNROLL for (int k = 0; k < STEPS; ++k) {
    b[k] *= inverse;
    const float square = shared().total[CREW * k + warp][CREW * k + warp];
    growth = fmaf(b[k] * b[k], square, growth), squares = fmaf(unit[k] * unit[k], square, squares);
  }
  shared().total[lane][PANEL + warp] = lost ? not_a_number() : growth / (V_SCALE * V_SCALE);
  RowQuarter(b).store(shared().y, lane, warp);
  UNROLL for (int k = 0; k < STEPS && INVERTS; ++k) own_inverse(k) = unit[k];
  // A column with nothing below the diagonal gets no reflection, which its draft would not know.
  const float pivot = shared().board.steps[lane / CREW + 1].r_before[place_of(lane, lane / CREW + 1)][lane % CREW];
  return INVERTS && is_tame(squares) && fabsf(inverse) * pivot > 0.501f * V_SCALE;
}

// The first column that grows more than `allowed`. A pass ends there, but it covers at least one.
DEVICE int pass_end(const Pass& pass, float allowed) {
  const int lane = lane_id();
  float growth[CREW];
  load_floats(growth, shared().total[lane] + PANEL);
  const bool safe = lane < pass.width && (growth[0] + growth[1]) + (growth[2] + growth[3]) <= allowed;
  const u32 unsafe = __ballot_sync(ALL_LANES, lane > pass.first && !safe);
  return unsafe ? __ffs(unsafe) - 1 : PANEL;
}
