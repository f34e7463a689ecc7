// The serial heart of the attempt: one warp factors a 16 x 16 block D and inverts the factor, in FP32.
//
// Lanes 0 to 15 each hold a row of D, and the others a row of -I. The column operations that turn D into L
// turn -I into -L^-T.
#pragma once
#include "tile_blocks.cuh"

// Where blocks change into rows. The padding keeps the lanes in different banks.
struct alignas(16) RowBoard {
  float rows[2 * SIDE][SIDE + 4];
  float columns[SIDE][2 * SIDE];

  DEVICE void set_up() { UNROLL for (int c = 0; c < SIDE; ++c) rows[lane_id()][c] = c + SIDE == lane_id(); }

  DEVICE void to_rows(float (&row)[SIDE], const Block& negated) {
    UNROLL for (int h = 0; h < 2; ++h) store_floats(&rows[block_row(h)][block_column(0)], negated.x[h]);
    __syncwarp();
    load_floats(row, rows[lane_id()]);
    UNROLL for (int c = 0; c < SIDE; ++c) row[c] = -row[c];
  }
};

// Returns the least pivot. Every lane works out the next pivot for itself, just as its owner does, so that its root
// is on its way together with the next column.
DEVICE float eliminate(float (&row)[SIDE], RowBoard& board) {
  constexpr int NEAR = 2;  // columns that get their multipliers by shuffles, which are quicker than the board
  float pivot = from_lane(row[0], 0), least = pivot;
  UNROLL for (int j = 0; j < SIDE; ++j) {
    const float root = reciprocal_root(pivot), entry = row[j];
    row[j] *= root;
    if (j + 1 == SIDE) break;
    const float below = from_lane(entry, j + 1) * root;
    pivot = fmaf(-below, below, from_lane(row[j + 1], j + 1)), least = fminf(least, pivot);
    row[j + 1] = fmaf(-row[j], below, row[j + 1]);
    float column[SIDE];
    if (j + NEAR + 1 < SIDE) {
      board.columns[j][lane_id()] = entry;
      __syncwarp();
      load_floats(column, board.columns[j]);
    }
    UNROLL for (int c = j + 2; c < SIDE; ++c)
      row[c] = fmaf(-row[j] * root, c <= j + NEAR ? from_lane(entry, c) : column[c], row[c]);
  }
  return least;
}

// A scaled diagonal entry is at least 2^8, so a pivot under this one is rounding noise.
constexpr float LEAST_PIVOT = 0x1p-22f;

// Clears what is left above L's diagonal, and turns a breakdown into NaN.
DEVICE void tidy(float (&row)[SIDE], float least_pivot) {
  if (!(least_pivot > LEAST_PIVOT)) row[0] = not_a_number();
  UNROLL for (int c = 1; c < SIDE; ++c) row[c] = c <= lane_id() ? row[c] : 0.f;
}

// A block in FP16 parts, stored by rows and loaded as it is or transposed.
template <int PARTS> struct StoredRows {
  uint4 part[PARTS][32];

  // The lanes that are `wanted` give the 16 rows.
  DEVICE void store(bool wanted, const float (&row)[SIDE]) {
    const int lane = lane_id(), place = (lane & 2) * 8 + (lane & 12) / 2 + (lane & 1);
    UNROLL for (int k = 0; k < 2; ++k) {
      u32 hi[4], lo[4];
      UNROLL for (int w = 0; w < 4; ++w) {
        const float a = row[4 * w + 2 * k], b = row[4 * w + 2 * k + 1];
        const float2 back = unpack_halves(hi[w] = pack_halves(a, b));
        lo[w] = pack_halves(a - back.x, b - back.y);
      }
      if (wanted) part[0][place + 8 * k] = make_uint4(hi[0], hi[1], hi[2], hi[3]);
      if (wanted && PARTS == 2) part[PARTS - 1][place + 8 * k] = make_uint4(lo[0], lo[1], lo[2], lo[3]);
    }
  }

  template <bool TRANSPOSE> DEVICE Rounded<PARTS> load() const {
    const int lane = lane_id(), place = TRANSPOSE ? (lane & 7) + (lane >> 1 & 8) + (lane << 1 & 16) : lane;
    Rounded<PARTS> out;
    UNROLL for (int p = 0; p < PARTS; ++p) {
      Halves& to = out.part[p];
      load_blocks<TRANSPOSE>(to.x, to.y, to.z, to.w, part[p] + place);
    }
    return out;
  }
};
