// Each column that depends on its neighbours would end a pass. So where a panel has several, each is replaced by
// what is left of it beside the earlier columns that do not. That is P M for a triangular M, which has the same Q
// as P, and R is multiplied back at the end. Nothing is thrown away here, so a poor M only costs time.
//
// The multiples that were taken away wait below the diagonal of `own.r`, turned by half a circle.
#pragma once
#include "boost.cuh"

constexpr float DEPENDENT_GROWTH = 64.f;  // a column whose growth, as in gram.cuh, is over this
constexpr int FEWEST_DEPENDENT = 3;
constexpr float MOST_MULTIPLES = 2.f;  // their sum of squares, for unit columns: errors in those columns grow by it

DEVICE float& multiple(int of, int taken_from) { return shared().own.r[PANEL - 1 - of][PANEL - 1 - taken_from]; }

// Whether a pass that ends here has done so little that the panel had better be separated first.
DEVICE bool falls_short(const Pass& pass, int end) { return 4 * (end - pass.first) < pass.width - pass.first; }

// Subtracts `factor` times one column of `total` from another. Returns the result's sum of squares.
DEVICE float subtract_column(float* own, const float* other, float factor) {
  float squares[2] = {};
  ROLLED for (int first = 0; first < PANEL; first += 16) {
    float x[16], y[16];
    load_floats(x, own + first), load_floats(y, other + first);
    UNROLL for (int i = 0; i < 16; ++i)
      x[i] = fmaf(-factor, y[i], x[i]), squares[i & 1] = fmaf(x[i], x[i], squares[i & 1]);
    store_floats(own + first, x);
  }
  return squares[0] + squares[1];
}

// Gram-Schmidt on the Gram matrix of unit columns, by one warp with a lane for each. As the rows of `total` are
// done with, they take those of M. Returns whether this lane's column depends on earlier ones, in small multiples.
DEVICE bool sweep() {
  const int lane = lane_id();
  float* own = shared().total[lane];
  float squares = 0.f;
  bool dependent = false;
  ROLLED for (int k = 0; k < PANEL; ++k) {
    __syncwarp();
    const float pivot = shared().total[k][k];
    const bool sound = 1.f + from_lane(squares, k) < DEPENDENT_GROWTH * pivot;
    if (lane == k) dependent = !sound;
    if (lane <= k) continue;
    const float factor = sound ? own[k] * reciprocal(pivot) : 0.f;
    if (sound) squares = fmaf(factor, factor, subtract_column(own, shared().total[k], factor));
    own[k] = -factor;
  }
  return dependent && squares < MOST_MULTIPLES;
}

// One warp's work, which uses up `total`. It leaves the columns to replace in `dependent`, and if there are any, the
// transpose of M in `y`. `restore` undoes the boost of this lane's column, and is zero for a stand-in.
OUT_OF_LINE void plan_separation(const Pass pass, float restore) {
  hold_ids();
  const int lane = lane_id();
  float* own = shared().total[lane];
  const float unit = pass.covers(lane) && restore != 0.f ? reciprocal_root(own[lane]) : 0.f;
  _Pragma("unroll 4") for (int i = 0; i < PANEL; ++i) {
    const float both = unit * from_lane(unit, i);
    own[i] = both == 0.f ? 0.f : own[i] * both;
  }
  const bool replaced = sweep() && unit != 0.f;
  const u32 columns = __ballot_sync(ALL_LANES, replaced);
  if (lane == 0) shared().separated_at = pass.first;
  if (__popc(columns) < FEWEST_DEPENDENT) return;
  if (lane == 0) shared().dependent = columns;

  const float norm = reciprocal(unit), boost = restore == 0.f ? 0.f : 1.f / restore;
  ROLLED for (int q = 0; q < 4; ++q) {
    float m[PANEL / 4];
    UNROLL for (int k = 0; k < PANEL / 4; ++k) {
      const int i = 4 * k + q;
      const float scale = from_lane(unit, i) * norm, unboost = from_lane(boost, i) * restore;
      m[k] = replaced && i < lane ? own[i] * scale : i == lane;
      if (i < lane) multiple(i, lane) = -m[k] * unboost;
    }
    RowQuarter(m).store(shared().y, lane, q);
  }
}

// Returns the columns that `y` now separates from their neighbours, if any.
DEVICE u32 separate_once(const Pass& pass, Boost& boost) {
  if (from_lane(shared().separated_at, 0) >= 0) return 0;
  __syncthreads();
  if (warp_id() == 0) plan_separation(pass, boost.restore);
  __syncthreads();
  const u32 dependent = from_lane(shared().dependent, 0);
  // What is dropped of the other columns would now be missing in these too, which may be far larger.
  if (dependent && !(dependent >> lane_id() & 1) && boost.restore != 0.f)
    boost.room = MOST_ROOM + exponent_of(boost.restore);
  return dependent;
}

// Gives the rows of R that belong to P M their multiples back.
DEVICE void undo_separation(int width) {
  const int lane = lane_id();
  __syncthreads();
  ROLLED for (int row = shared().separated_at + warp_id(); row < width; row += WARPS) {
    float sum = 0.f;
    _Pragma("unroll 4") for (int i = row; i < width; ++i)
      if (i < lane) sum = fmaf(shared().own.r[row][i], multiple(i, lane), sum);
    __syncwarp();
    if (lane > row) shared().own.r[row][lane] += sum;
  }
  __syncthreads();
}
