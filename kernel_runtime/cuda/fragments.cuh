// How matrices lie in registers, and their products on the tensor cores.
//
// Lane 4g + t holds columns 4g .. 4g + 3 of a 32-column block, so that global accesses are 16 bytes wide.
// The tensor cores see the block transposed, with column 4g + q as row g of group q. Every 32 x 32 matrix
// is permuted in that way along both axes, and so the permutation cancels in each product.
//
// SPLIT selects the precision: false rounds the operands to FP16; true writes each as the sum of two FP16
// numbers and takes three products, which is as good as FP32.
#pragma once
#include "numbers.cuh"

constexpr int PANEL = 32;

// 16 rows by 32 columns: x[q][r] is at column tile_column(q), row tile_row(r).
struct Tile { float x[4][4]; };
DEVICE int tile_column(int q) { return (lane_id() & 28) + q; }
DEVICE int tile_row(int r) { return 8 * (r >> 1) + 2 * (lane_id() & 3) + (r & 1); }

// The same in FP16, as 8 x 8 blocks: [column group][upper or lower 8 rows]. `lo` is the rounding error of `hi`.
struct TileHalves { u32 hi[4][2], lo[4][2]; };

// In memory a block is 32 words, one from each lane. The order of the blocks is that in which `mma` wants them.
struct alignas(16) StoredTile { u32 block[2][2][2][32]; };  // [q / 2][s][q % 2]
struct alignas(16) StoredSquare {
  u32 hi[512], lo[512];
  DEVICE static int block(int down, int across) {
    return 256 * (down >> 1) + 128 * (across >> 1) + 64 * (down & 1) + 32 * (across & 1);
  }
};

// Groups 2p and 2p + 1 of a square's rows, as an A operand: [group][column group].
struct SquareRows { u32 hi[2][4], lo[2][4]; };

template <bool SPLIT> DEVICE void to_halves(float a, float b, u32& hi, u32& lo) {
  hi = pack_halves(a, b);
  float2 back = unpack_halves(hi);
  lo = SPLIT ? pack_halves(a - back.x, b - back.y) : 0;
}

template <bool SPLIT> DEVICE TileHalves to_halves(const Tile& tile) {
  TileHalves out;
  UNROLL for (int q = 0; q < 4; ++q)
    UNROLL for (int s = 0; s < 2; ++s)
      to_halves<SPLIT>(tile.x[q][2 * s], tile.x[q][2 * s + 1], out.hi[q][s], out.lo[q][s]);
  return out;
}

// What the tensor cores see of a tile, times `scale`.
template <bool SPLIT> DEVICE Tile rounded(const Tile& tile, float scale = 1.f) {
  const TileHalves halves = to_halves<SPLIT>(tile);
  Tile out;
  UNROLL for (int q = 0; q < 4; ++q)
    UNROLL for (int s = 0; s < 2; ++s) {
      float2 hi = unpack_halves(halves.hi[q][s]), lo = unpack_halves(halves.lo[q][s]);
      out.x[q][2 * s] = scale * (SPLIT ? hi.x + lo.x : hi.x);
      out.x[q][2 * s + 1] = scale * (SPLIT ? hi.y + lo.y : hi.y);
    }
  return out;
}

DEVICE float4 row_of(const Tile& tile, int r) {
  return make_float4(tile.x[0][r], tile.x[1][r], tile.x[2][r], tile.x[3][r]);
}

// `rows` is this lane's 16 bytes in the first half of a StoredTile.
template <bool TRANSPOSE> DEVICE void load_tile(u32 (&x)[4][2], const uint4* rows) {
  UNROLL for (int q = 0; q < 4; q += 2) load_blocks<TRANSPOSE>(x[q][0], x[q + 1][0], x[q][1], x[q + 1][1], rows + 16 * q);
}

DEVICE void store_tile(StoredTile& to, const u32 (&x)[4][2]) {
  const int lane = lane_id();
  UNROLL for (int k = 0; k < 8; ++k) to.block[k / 4][k / 2 % 2][k % 2][lane] = x[k / 4 * 2 + k % 2][k / 2 % 2];
}

// Of a stored square, or of its transpose.
template <bool SPLIT, bool TRANSPOSE> DEVICE SquareRows load_rows(const StoredSquare& from, int p) {
  const int lane = lane_id(), row = TRANSPOSE ? lane : (lane & 7) + (lane >> 1 & 8) + (lane << 1 & 16);
  auto load = [&](u32 (&x)[2][4], const u32* words) {
    UNROLL for (int k = 0; k < 4; k += 2) {
      const u32* corner = words + (TRANSPOSE ? StoredSquare::block(k, 2 * p) : StoredSquare::block(2 * p, k));
      load_blocks<TRANSPOSE>(x[0][k], x[1][k], x[0][k + 1], x[1][k + 1], corner + 4 * row);
    }
  };
  SquareRows rows = {};
  load(rows.hi, from.hi);
  if (SPLIT) load(rows.lo, from.lo);
  return rows;
}

// A thread's sixteen bytes of each half of a square that four warps hold.
struct Piece { u32 hi[4], lo[4]; };

// Columns q, q + 4, ... of one row of a square.
struct RowQuarter : Piece {
  DEVICE explicit RowQuarter(const float (&x)[8]) {
    UNROLL for (int t = 0; t < 4; ++t) to_halves<true>(x[2 * t], x[2 * t + 1], hi[t], lo[t]);
  }
  DEVICE void store(StoredSquare& to, int row, int q) const {
    const int at = StoredSquare::block(row & 3, q) + (row & 28);
    *reinterpret_cast<uint4*>(to.hi + at) = make_uint4(hi[0], hi[1], hi[2], hi[3]);
    *reinterpret_cast<uint4*>(to.lo + at) = make_uint4(lo[0], lo[1], lo[2], lo[3]);
  }
};

// The loops below take independent products in turn, because each must wait for the last one into the same sum.

// sum[p][q] += (column groups 2p and 2p + 1 of a)^T * (column group first + q of b).
template <bool SPLIT, int Q>
DEVICE void add_inner(float4 (&sum)[2][Q], const TileHalves& a, const TileHalves& b, int first) {
  UNROLL for (int q = 0; q < Q; ++q) {
    float4 d[2] = {};
    auto product = [&](const u32 (&x)[4][2], const u32 (&y)[4][2]) {
      UNROLL for (int p = 0; p < 2; ++p) {
        float4& to = SPLIT ? d[p] : sum[p][q];
        mma(to.x, to.y, to.z, to.w, x[2 * p][0], x[2 * p + 1][0], x[2 * p][1], x[2 * p + 1][1],
            y[first + q][0], y[first + q][1]);
      }
    };
    // Truncation would bias a long sum, so split products go into short ones, small terms first.
    if (SPLIT) product(a.lo, b.hi), product(a.hi, b.lo);
    product(a.hi, b.hi);
    UNROLL for (int p = 0; p < 2 && SPLIT; ++p)
      sum[p][q].x += d[p].x, sum[p][q].y += d[p].y, sum[p][q].z += d[p].z, sum[p][q].w += d[p].w;
  }
}

// d[p][s] += y[p] * b[s], where b[k][s] is the block that meets column group k of y[p].
template <bool LOW, int P, int S>
DEVICE void add_products(float4 (&d)[P][S], const SquareRows (&y)[P], const u32 (&b)[4][S]) {
  UNROLL for (int k = 0; k < 4; k += 2)
    UNROLL for (int i = 0; i < P * S; ++i) {
      const auto& a = LOW ? y[i / S].lo : y[i / S].hi;
      float4& to = d[i / S][i % S];
      mma(to.x, to.y, to.z, to.w, a[0][k], a[1][k], a[0][k + 1], a[1][k + 1], b[k][i % S], b[k + 1][i % S]);
    }
}
constexpr bool HI = false, LO = true;

// The part of a tile that d[p][s] covers, when b is a tile whose blocks are transposed.
DEVICE float4 quarter(const Tile& tile, int p, int s) {
  return make_float4(tile.x[2 * p][2 * s], tile.x[2 * p][2 * s + 1],
                     tile.x[2 * p + 1][2 * s], tile.x[2 * p + 1][2 * s + 1]);
}

DEVICE void set_quarter(Tile& tile, int p, int s, float4 d) {
  tile.x[2 * p][2 * s] = d.x, tile.x[2 * p][2 * s + 1] = d.y;
  tile.x[2 * p + 1][2 * s] = d.z, tile.x[2 * p + 1][2 * s + 1] = d.w;
}
