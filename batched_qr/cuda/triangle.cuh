// The T of the compact WY form, from the V^T V in the lower half of `total`, whose diagonal leaves out the
// reflectors' leading ones. T and tau both come from V as it was rounded, so Q is orthogonal whatever went before.
#pragma once
#include "task.cuh"

constexpr int TRIANGLE_UNROLL = 2;  // knob: group=panel device=cuda values=1,2,8
constexpr float SQUARE_UNSCALE = 1 / (V_SCALE * V_SCALE);

// Of the column of this lane's number.
DEVICE float own_tau() {
  const float below = shared().total[lane_id()][lane_id()];
  return below == 0.f ? 0.f : 2.f * refined_reciprocal(fmaf(below, SQUARE_UNSCALE, 1.f));
}

// The rows of T are independent. Four lanes of the crew share one, and advance by four columns a step.
DEVICE RowQuarter triangle_row(int row, float tau) {
  const int lane = lane_id(), place = lane & 3;
  float x[8], done[8] = {};
  UNROLL for (int k = 0; k < 8; ++k) x[k] = 4 * k + place == row;
#pragma unroll TRIANGLE_UNROLL
  for (int j = 0; j < PANEL; j += 4) {
    float t[4], products[4], mine;
    UNROLL for (int c = 0; c < 4; ++c) {
      load_floats(products, shared().total[j + c] + j);
      t[c] = from_lane(x[0], (lane & 28) + c);
      UNROLL for (int i = 0; i < c; ++i) t[c] = fmaf(-t[i], products[i], t[c]);
      t[c] *= from_lane(tau * SQUARE_UNSCALE, j + c);
      if (c == 0 || c == place) mine = t[c];
    }
    UNROLL for (int k = 1; k < 8; ++k) {
      load_floats(products, (shared().total + j + 4 * k + place)[0] + j);  // past the end, junk goes to idle registers
      x[k - 1] = x[k];
      UNROLL for (int i = 0; i < 4; ++i) x[k - 1] = fmaf(-t[i], products[i], x[k - 1]);
    }
    shift_in(done, mine * (T_SCALE / SQUARE_UNSCALE));
  }
  return RowQuarter(done);
}
