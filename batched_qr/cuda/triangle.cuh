// The T of the compact WY form, from the V^T V in the lower half of `total`, whose diagonal leaves out the
// reflectors' leading ones. T and tau both come from V as it was rounded, so Q is orthogonal whatever went before.
#pragma once
#include "task.cuh"

constexpr float SQUARE_UNSCALE = 1 / (V_SCALE * V_SCALE);

// Of the column of this lane's number.
DEVICE float own_tau() {
  const float below = shared().total[lane_id()][lane_id()];
  return below == 0.f ? 0.f : 2.f * refined_reciprocal(fmaf(below, SQUARE_UNSCALE, 1.f));
}

// The rows of T are independent. Four lanes of the crew share one, and advance by four columns a step.
OUT_OF_LINE RowQuarter triangle_row(int row, float tau) {
  hold_ids();
  const int lane = lane_id(), place = lane & 3;
  float* taus = shared().taus[warp_id()];
  taus[lane] = tau * SQUARE_UNSCALE;
  __syncwarp();
  float x[8];
  UNROLL for (int k = 0; k < 8; ++k) x[k] = 4 * k + place == row;
  UNROLL for (int step = 0; step < 8; ++step) {
    float t[4], weights[4], products[4];
    load_floats(weights, taus + 4 * step);
    UNROLL for (int c = 0; c < 4; ++c) t[c] = from_lane(x[step], (lane & 28) + c);
    UNROLL for (int c = 0; c < 4; ++c) {
      load_floats(products, shared().total[4 * step + c] + 4 * step);
      UNROLL for (int i = 0; i < c; ++i) t[c] = fmaf(-t[i], products[i], t[c]);
      t[c] *= weights[c];
      if (c == 0 || c == place) x[step] = t[c];
    }
    UNROLL for (int k = step + 1; k < 8; ++k) {
      load_floats(products, shared().total[4 * k + place] + 4 * step);
      UNROLL for (int i = 0; i < 4; ++i) x[k] = fmaf(-t[i], products[i], x[k]);
    }
    x[step] *= T_SCALE / SQUARE_UNSCALE;
  }
  return RowQuarter(x);
}
