// The redo's way with a block on the diagonal: plain elimination and substitution in FP32.
#pragma once
#include "tile_blocks.cuh"

// Two FP16 numbers hold 23 bits. Dropping the last one at once lets the later columns make up for it.
DEVICE float to_23_bits(float x) { return __uint_as_float(__float_as_uint(x) & ~1u); }

// The columns of a block's factor, with reciprocals on the diagonal.
struct alignas(16) Columns {
  float at[SIDE][SIDE];

  // Each of the first 16 lanes has a row. Returns the least pivot. It takes just the steps that `solve` takes, so that
  // equal rows come out equal.
  DEVICE float factor(float (&row)[SIDE]) {
    const int lane = lane_id();
    float least = from_lane(row[0], 0);
    UNROLL for (int j = 0; j < SIDE; ++j) {
      const float pivot = from_lane(row[j], j), root = refined_reciprocal_root(pivot);
      least = fminf(least, pivot), row[j] = to_23_bits(row[j] * root);
      if (lane < SIDE) at[j][lane] = lane < j ? 0.f : lane == j ? root : row[j];
      __syncwarp();
      UNROLL for (int c = j + 1; c < SIDE; ++c) row[c] = fmaf(-row[j], at[j][c], row[c]);
    }
    return least;
  }

  DEVICE void copy_to(Columns& to) const {
    float x[SIDE / 2];
    load_floats(x, &at[lane_id() / 2][lane_id() % 2 * SIDE / 2]), store_floats(&to.at[lane_id() / 2][lane_id() % 2 * SIDE / 2], x);
  }

  // X with X L^T = S, from -S, by substitution.
  DEVICE Block solve(Block block) const {
    ROLLED for (int owner = 0; owner < 4; ++owner)
      UNROLL for (int k = 0; k < 4; ++k) {
        float column[4];
        load_floats(column, &at[4 * owner + k][block_column(0)]);
        UNROLL for (int h = 0; h < 2; ++h) {
          const float x = from_lane(to_23_bits(-block.x[h][k] * column[k]), lane_id() & ~3 | owner);
          UNROLL for (int c = 0; c < 4; ++c) block.x[h][c] = fmaf(x, column[c], block.x[h][c]);
          if (lane_id() % 4 == owner) block.x[h][k] = x;
        }
      }
    return block;
  }
};
