// Blocks of 16 x 16 in a warp's registers, and their products on the tensor cores.
//
// Lane 4g + t holds columns 4t .. 4t + 3 of two rows, so that global accesses are 16 bytes wide. Rows are permuted
// in the same way as columns, and so the permutation cancels in each product.
#pragma once
#include "numbers.cuh"

constexpr int SIDE = 16;

// x[h][c] is at row block_row(h), column block_column(c).
struct Block { float x[2][4]; };
DEVICE int block_row(int h) { return (lane_id() >> 3 << 2) + 2 * h + (lane_id() >> 2 & 1); }
DEVICE int block_column(int c) { return 4 * (lane_id() & 3) + c; }

// A block in FP16, as either factor of a product. In memory it is 16 bytes from each lane.
using Halves = uint4;

DEVICE Halves to_halves(const Block& b) {
  return make_uint4(pack_halves(b.x[0][0], b.x[0][1]), pack_halves(b.x[0][2], b.x[0][3]),
                    pack_halves(b.x[1][0], b.x[1][1]), pack_halves(b.x[1][2], b.x[1][3]));
}

DEVICE Block to_block(const Halves& h) {
  const float2 x = unpack_halves(h.x), y = unpack_halves(h.y), z = unpack_halves(h.z), w = unpack_halves(h.w);
  return {{{x.x, x.y, y.x, y.y}, {z.x, z.y, w.x, w.y}}};
}

#define EACH_ENTRY UNROLL for (int h = 0; h < 2; ++h) UNROLL for (int c = 0; c < 4; ++c)

DEVICE Block operator+(Block a, const Block& b) {
  EACH_ENTRY a.x[h][c] += b.x[h][c];
  return a;
}

DEVICE Block operator-(Block a) {
  EACH_ENTRY a.x[h][c] = -a.x[h][c];
  return a;
}

// sum + a b^T
DEVICE Block plus_product(Block sum, const Halves& a, const Halves& b) {
  mma(sum.x[0][0], sum.x[0][1], sum.x[1][0], sum.x[1][1], a.x, a.z, a.y, a.w, b.x, b.y);
  mma(sum.x[0][2], sum.x[0][3], sum.x[1][2], sum.x[1][3], a.x, a.z, a.y, a.w, b.z, b.w);
  return sum;
}

// A block as the sum of PARTS blocks in FP16. Two parts are about as good as FP32.
template <int PARTS> struct Rounded {
  Halves part[PARTS];

  DEVICE static Rounded of(const Block& block) {
    Rounded out;
    out.part[0] = to_halves(block);
    if constexpr (PARTS == 2) out.part[1] = to_halves(block + -to_block(out.part[0]));
    return out;
  }

  DEVICE Block value() const { return PARTS == 2 ? to_block(part[0]) + to_block(part[PARTS - 1]) : to_block(part[0]); }
};

// The same in memory.
template <int PARTS> struct Stored {
  Halves part[PARTS][32];

  DEVICE Rounded<PARTS> load() const {
    Rounded<PARTS> out;
    UNROLL for (int p = 0; p < PARTS; ++p) out.part[p] = part[p][lane_id()];
    return out;
  }

  DEVICE void store(const Rounded<PARTS>& x) {
    UNROLL for (int p = 0; p < PARTS; ++p) part[p][lane_id()] = x.part[p];
  }
};

// A block in FP32 in shared memory.
struct alignas(16) StoredFloats {
  float x[SIDE][SIDE];

  DEVICE Block load() const {
    Block out;
    UNROLL for (int h = 0; h < 2; ++h) load_floats(out.x[h], &x[block_row(h)][block_column(0)]);
    return out;
  }

  DEVICE void store(const Block& b) { UNROLL for (int h = 0; h < 2; ++h) store_floats(&x[block_row(h)][block_column(0)], b.x[h]); }

  DEVICE Block load_transposed() const {
    Block out;
    EACH_ENTRY out.x[h][c] = x[block_column(c)][block_row(h)];
    return out;
  }

  DEVICE void store_transposed(const Block& b) { EACH_ENTRY x[block_column(c)][block_row(h)] = b.x[h][c]; }
};

// sum + a b^T. The tensor cores truncate, which would bias a long sum, so split products are added up apart.
template <int A, int B> DEVICE Block plus_product(const Block& sum, const Rounded<A>& a, const Rounded<B>& b) {
  Block part = A == 2 ? Block{} : sum;
  if constexpr (A == 2) part = plus_product(part, a.part[1], b.part[0]);
  if constexpr (B == 2) part = plus_product(part, a.part[0], b.part[1]);
  part = plus_product(part, a.part[0], b.part[0]);
  return A == 2 ? sum + part : part;
}
