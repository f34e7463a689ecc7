// The serial part of a panel P, on 32 x 32 data.
//
// R is the Cholesky factor of P^T P, with the signs that Householder would choose. If the top of P, less R,
// has the LU factors L U, then the reflectors are the part of P U^-1 below the diagonal.
//
// A crew of four warps takes four columns a step. Lane c of warp w holds rows w, w + 4, ... of column c.
// Every thread factors the 4 x 4 pivot blocks for itself, so a step needs just one barrier. Each step moves
// the rows up by one register: the loop stays rolled, and yet indexes no register at run time.
#pragma once
#include "task.cuh"

constexpr int STEPS = PANEL / CREW;

// Columns [first, width) of the panel are still to do. Rounding errors grow with the square of
// |D U^-1 e_j|, where D holds the columns' norms. A pass ends before the column where that passes `growth`.
struct Pass {
  int first, width;
  float growth;
  DEVICE bool covers(int column) const { return column >= first && column < width; }
};

// The four pivot rows, at the four pivot columns and at this lane's own: [column][row].
struct PivotRows {
  static constexpr int OWN = CREW;
  float g[CREW + 1][CREW], b[CREW + 1][CREW], sign[CREW], inverse[CREW];

  // Turns g into R, without its signs, and b into U, without its diagonal. Returns whether all pivots were
  // over their floors. One that is not is raised, which keeps every number finite and ends the pass.
  DEVICE bool factor(const float (&floor)[CREW]) {
    bool sound = true;
    UNROLL for (int t = 0; t < CREW; ++t) {
      sound &= g[t][t] > floor[t];
      g[t][t] = fmaxf(g[t][t], floor[t]);
      const float root = reciprocal_root(g[t][t]);
      sign[t] = copysignf(1.f, b[t][t]);
      UNROLL for (int c = t; c <= OWN; ++c) g[c][t] *= root, b[c][t] = fmaf(sign[t], g[c][t], b[c][t]);
      inverse[t] = reciprocal(b[t][t]);
      UNROLL for (int c = t + 1; c <= OWN; ++c) {
        b[c][t] *= inverse[t];
        UNROLL for (int i = t + 1; i < CREW; ++i) {
          if (i <= c) g[c][i] = fmaf(-g[i][t], g[c][t], g[c][i]);
          b[c][i] = fmaf(-b[t][i], b[c][t], b[c][i]);
        }
      }
    }
    return sound;
  }

  // How much of each pivot column to take from a column that lies `offset` after the first of them.
  DEVICE void multiples(float (&f)[CREW], int offset) const {
    UNROLL for (int t = CREW - 1; t >= 0; --t) {
      f[t] = offset > t ? b[OWN][t] : 0.f;
      UNROLL for (int c = CREW - 1; c > t; --c) f[t] = fmaf(-b[c][t], f[c], f[t]);
    }
  }
};

// Leaves R in `own.r`, V_SCALE U^-T in `y`, and what `pass_end` needs. `restore` undoes a column's boost.
DEVICE void factor_square(const Pass& pass, float restore, int warp) {
  constexpr int OWN = PivotRows::OWN;
  auto& board = shared().board;
  const int lane = lane_id();
  const bool active = pass.covers(lane);  // the other columns act as those of I
  int step = pass.first / CREW;

  // Rows of the top that are done leave their registers to rows of U^-1, which take the same column operations.
  float g[STEPS], b[STEPS], inverse = 0.f;
  UNROLL for (int k = 0; k < STEPS; ++k) {
    const int row = CREW * (step + k) + warp;
    g[k] = active && pass.covers(row) ? shared().total[row][lane] : float(row == lane);
    b[k] = active && row < PANEL ? shared().own.top[row][lane] : 0.f;
  }
  if (warp == 0) board.floor[lane] = active ? shared().total[lane][lane] * reciprocal(8 * pass.growth) : 0.f;

  bool sound;
  ROLLED do {
    auto& posted = board.steps[step & 1];
    const int j = CREW * step, offset = lane - j;
    posted.gram[lane][warp] = g[0], posted.top[lane][warp] = b[0];
    b[0] = offset == warp;
    if (lane / CREW == step) store_floats(posted.columns[warp][lane % CREW], b);
    sync_crew();

    PivotRows rows;
    float floor[CREW], f[CREW], other[CREW], column[STEPS];
    load_floats(floor, board.floor + j);
    UNROLL for (int c = 0; c <= OWN; ++c) {
      load_floats(rows.g[c], posted.gram[c == OWN ? lane : j + c]);
      load_floats(rows.b[c], posted.top[c == OWN ? lane : j + c]);
    }
    sound = rows.factor(floor);
    store_floats(board.r[warp][lane], rows.g[OWN]);
    __syncwarp();
    UNROLL for (int k = 1; k < STEPS; ++k) {
      load_floats(other, board.r[warp][j + CREW * k + warp]);
      g[k - 1] = g[k];
      UNROLL for (int t = 0; t < CREW; ++t) g[k - 1] = fmaf(-other[t], rows.g[OWN][t], g[k - 1]);
    }
    rows.multiples(f, offset);
    UNROLL for (int t = CREW - 1; t >= 0; --t) {
      load_floats(column, posted.columns[warp][t]);
      UNROLL for (int k = 0; k < STEPS; ++k) b[k] = fmaf(-column[k], f[t], b[k]);
      if (offset == t) inverse = rows.inverse[t];
      if (warp == t && j + t >= pass.first) shared().own.r[j + t][lane] = -rows.sign[t] * restore * rows.g[OWN][t];
    }
    shift_in(b, b[0]);
  } while (CREW * ++step < pass.width && __all_sync(ALL_LANES, sound));

  float growth = lane < CREW * step ? 0.f : not_a_number();
  ROLLED for (; step < STEPS; ++step) shift_in(b, 0.f);
  UNROLL for (int k = 0; k < STEPS; ++k) {
    b[k] *= inverse;
    growth = fmaf(b[k] * b[k], shared().total[CREW * k + warp][CREW * k + warp], growth);
    b[k] *= V_SCALE;
  }
  shared().total[lane][PANEL + warp] = growth;
  RowQuarter(b).store(shared().y, lane, warp);
}

DEVICE int pass_end(const Pass& pass) {
  const int lane = lane_id();
  float growth[CREW];
  load_floats(growth, shared().total[lane] + PANEL);
  const bool safe = lane < pass.width && (growth[0] + growth[1]) + (growth[2] + growth[3]) <= pass.growth;
  const u32 unsafe = __ballot_sync(ALL_LANES, lane > pass.first && !safe);
  return unsafe ? __ffs(unsafe) - 1 : PANEL;
}
