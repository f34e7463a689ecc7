// The serial part of a panel P, on 32 x 32 data.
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
