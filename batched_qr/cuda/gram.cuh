// The serial part of a panel P, on 32 x 32 data, with a column in each lane.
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
