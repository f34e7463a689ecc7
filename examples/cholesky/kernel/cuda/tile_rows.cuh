// A worker's 16 rows of a task: how it reads them from A, writes them to L, and adds up their residual.
#pragma once
#include "tile_task.cuh"

// Blocks come out as -S, the negated and scaled Schur complement, so that products are added to them.
struct Rows {
  const BlockedJob& job;
  Desk& desk;
  const Task task;
  const int first = TILE * task.row + SIDE * warp_id();
  const i64 origin = (i64(task.matrix) * job.n + first + block_row(0)) * job.n + block_column(0);  // of this lane
  float residuals[2] = {}, norms[2] = {};  // this lane's share of the sums along its rows

#if SPLIT
  DEVICE float row_scale(int h) const { return desk.row_scales[SIDE * warp_id() + block_row(h)]; }
  DEVICE float column_scale(int column) const {
    return (column < TILE * task.row ? desk.column_scales : desk.row_scales)[column % TILE];
  }
#else
  const float corner = __ldg(job.a + i64(task.matrix) * job.n * job.n);
  DEVICE float row_scale(int) const { return scale_for(corner); }
  DEVICE float column_scale(int) const { return scale_for(corner); }
#endif

  DEVICE bool has_row(int h) const { return WHOLE || first + block_row(h) < job.n; }

  DEVICE static void load_once(float (&x)[4], const float* from) {
    const float4 four = __ldcs(reinterpret_cast<const float4*>(from));
    x[0] = four.x, x[1] = four.y, x[2] = four.z, x[3] = four.w;
  }

  // A block of A left of the diagonal.
  DEVICE Block load(int column) const {
    Block out = {};
    UNROLL for (int h = 0; h < 2; ++h) {
      const float* from = job.a + origin + 2 * h * job.n + column;
      if (!has_row(h)) continue;
      if (ALIGNED) load_once(out.x[h], from);
      else UNROLL for (int c = 0; c < 4; ++c) out.x[h][c] = __ldg(from + c);
    }
    return out;
  }

  // The same in the background. Each lane copies what it will load.
  DEVICE void fetch(StoredFloats& to, int column) const {
    UNROLL for (int h = 0; h < 2; ++h) {
      float* place = &to.x[block_row(h)][block_column(0)];
      const float* from = has_row(h) ? job.a + origin + 2 * h * job.n + column : job.a;
      if (ALIGNED) copy_async_or_zero(reinterpret_cast<float4*>(place), from, has_row(h));
      else UNROLL for (int c = 0; c < 4; ++c) copy_async_or_zero(place + c, from + c, has_row(h));
    }
  }

  // The block on the diagonal, from its lower half.
  DEVICE Block load_diagonal() const {
    const float* from = job.a + (i64(task.matrix) * job.n + first) * job.n + first;
    Block out;
    EACH_ENTRY {
      const int row = max(block_row(h), block_column(c)), column = min(block_row(h), block_column(c));
      out.x[h][c] = WHOLE || first + row < job.n ? __ldg(from + row * job.n + column) : 0.f;
    }
    return out;
  }

  // Turns a block of A into one of -S. Rows past the last are those of a multiple of the identity.
  DEVICE Block scaled(Block block, int column) {
    EACH_ENTRY {
      // A plain product would be fused with the next sum, and its factors kept in registers as well.
      block.x[h][c] = fmaf(block.x[h][c] * -row_scale(h), column_scale(column + block_column(c)), 0.f);
      norms[h] += fabsf(block.x[h][c]);
      if (!has_row(h) && first + block_row(h) == column + block_column(c)) block.x[h][c] = -256.f;
    }
    if (!SPLIT) settle(norms[0]), settle(norms[1]);
    return block;
  }

  // Adds the library's product of the earlier panels.
  DEVICE void add_product(Block& block, int column) const {
    Block product;
    UNROLL for (int h = 0; h < 2; ++h) load_once(product.x[h], job.product(task.matrix, first + block_row(h), block_column(0)) + column);
    block = block + product;
  }

  DEVICE void store_four(float* to, int column, const float (&x)[4]) const {
    if (ALIGNED) store_if(WHOLE || column < job.n, reinterpret_cast<float4*>(to), make_float4(x[0], x[1], x[2], x[3]));
    else UNROLL for (int c = 0; c < 4; ++c) if (column + c < job.n) to[c] = x[c];
  }

  DEVICE void store(int column, Block block) const {
    UNROLL for (int h = 0; h < 2; ++h) {
      const float unscale = __int_as_float(0x7f000000 - __float_as_int(row_scale(h)));  // its reciprocal
      UNROLL for (int c = 0; c < 4; ++c) block.x[h][c] *= unscale;
      if (has_row(h)) store_four(job.l + origin + 2 * h * job.n + column, column + block_column(0), block.x[h]);
    }
  }

  // This warp's 16 rows of tile (tile_row, task.row), from column `from` of that tile on. The redo finds them written.
  DEVICE void store_zeros(int tile_row, int from) const {
    const int row = TILE * tile_row + SIDE * warp_id(), column = TILE * task.row + 4 * lane_id();
    float* to = job.l + (i64(task.matrix) * job.n + row) * job.n + column;
    if (!SPLIT && 4 * lane_id() >= from)
      _Pragma("unroll 4") for (int i = 0; i < SIDE; ++i, to += job.n) store_four(to, column, {});
  }

  // For the library's products.
  DEVICE void store_halves(int column, const Halves& x) const {
    const int pitch = TILE / 4 * job.tiles;
    uint2* to = job.halves + (i64(task.matrix) * TILE * job.tiles + first + block_row(0)) * pitch + lane_id() % 4;
    to[column / 4] = {x.x, x.y}, to[column / 4 + 2 * pitch] = {x.z, x.w};
  }

  DEVICE void count_along(const Block& residual) {
    EACH_ENTRY residuals[h] += fabsf(residual.x[h][c]);
    settle(residuals[0]), settle(residuals[1]);
  }

  // A block off the diagonal counts for its mirror image too.
  DEVICE void count_down(const Block& residual, bool of_diagonal_tile, int step) {
#if !SPLIT
    float sum[4];
    UNROLL for (int c = 0; c < 4; ++c) sum[c] = fabsf(residual.x[0][c]) + fabsf(residual.x[1][c]);
    const bool upper = lane_id() & 16, odd = lane_id() & 8;
    UNROLL for (int c = 0; c < 2; ++c)
      sum[c] = (upper ? sum[c + 2] : sum[c]) + __shfl_xor_sync(ALL_LANES, upper ? sum[c] : sum[c + 2], 16);
    sum[0] = (odd ? sum[1] : sum[0]) + __shfl_xor_sync(ALL_LANES, odd ? sum[0] : sum[1], 8);
    sum[0] += __shfl_xor_sync(ALL_LANES, sum[0], 4);
    desk.columns[of_diagonal_tile][warp_id()][SIDE * step + block_column(lane_id() >> 3)] = sum[0];
#endif
  }

  DEVICE static void report(float* to, const float (&shares)[2]) {
    const bool odd = lane_id() & 1;
    const float sum = (odd ? shares[1] : shares[0]) + __shfl_xor_sync(ALL_LANES, odd ? shares[0] : shares[1], 1);
    to[SIDE * warp_id() + block_row(odd)] = sum + __shfl_xor_sync(ALL_LANES, sum, 2);
  }

  // Stores a solved block in L, and measures what its rounding has left in L L^T - A.
  DEVICE void finish(const Block& negated, const Operand& x, const Pivots& pivots, bool of_diagonal_tile, int step) {
    store(TILE * (of_diagonal_tile ? task.row : task.column) + SIDE * step, x.value());
    if (SPLIT) return;
    const Block residual = plus_product(negated, x, pivots.diagonal.load<false>());
    count_along(residual), count_down(residual, of_diagonal_tile, step);
  }
};
