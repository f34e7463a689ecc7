// A sound panel needs neither V nor T. It publishes Y in V's place, and -M^T in T's (see gram.cuh).
//
// Below its top, Y is the panel itself, which is stored before it is factored. The top is always stored in two halves.
// A task that rounds to FP16 reads only one, so it gets an M of its own that makes up for the rounded diagonal.
//
// This way has twice the rounding errors. So a job at full accuracy `needs_v`, and uses Y only as a draft.
#pragma once
#include "gram.cuh"

// Where a matrix has few panels, every task applies the short ones with split operands, and can then bear more strain.
constexpr bool ALL_SPLIT_SHORT = !STAYS && !TEAMS;
DEVICE float allowed_strain(const Job& job, const Task& task) {
  return ALL_SPLIT_SHORT && task.block >= job.first_short ? job.short_strain : job.strain;
}

// A sound panel's columns have no smaller squared norms. So M fits in FP16, and so do its products with Y^T C.
constexpr float MOST_KERNEL = 3e4f / KERNEL_SCALE;
static_assert(2 * MOST_KERNEL * Z_SCALE * Z_SCALE < 0x1p6f, "M Y^T C would overflow");
DEVICE float least_square(const Job& job, const Task& task) { return allowed_strain(job, task) * (1 / MOST_KERNEL); }

DEVICE bool has_basis(const Job& job, const Pass& pass) { return pass.is_whole() && (DRAFTS || !job.needs_v); }

// Whether a panel is stored before it is known to be sound. Split ones often are not, and take long to store.
template <bool SPLIT> constexpr bool STORED_AHEAD = DRAFTS || !SPLIT;

DEVICE u32 draft_place(const Job& job, u32 panel) { return panel & (job.drafts - 1); }

// Like `v_index`. Drafts that V does not replace lie behind it, and take turns in one or two places.
DEVICE u32 basis_index(const Job& job, u32 matrix, u32 panel) {
  if (!DRAFTS || !job.needs_v) return v_index(job, matrix, panel);
  return (matrix + 1) * job.v_tiles - (1 + draft_place(job, panel)) * job.tiles;
}

template <bool SPLIT> DEVICE void store_basis(const Job& job, const Task& task, int i, const TileHalves& p) {
  const u32 index = basis_index(job, task.matrix, task.block) + task.tile(i);
  store_tile(job.v_hi[index], p.hi);
  if (SPLIT) store_tile(job.v_lo[index], p.lo);
}

template <bool SPLIT> DEVICE void store_basis(const Block& c, const Job& job, const Task& task, u32 reach) {
  UNROLL for (int i = 0; i < TILES; ++i)
    if (reach >> i & 1) store_basis<SPLIT>(job, task, i, to_halves<SPLIT>(c[i]));
  __syncthreads();
}

DEVICE float inverse_tau() { return fabsf(own_inverse()) * shared().own.r[lane_id()][lane_id()]; }

// A column with nothing below the diagonal has a tau of 2 here, and none with V. So that rules out a draft of V.
// If all are so, the panel may be triangular. V would show that, and spare the other tasks their work.
DEVICE bool has_sound_taus(const Job& job) {
  const u32 reflects = __ballot_sync(ALL_LANES, inverse_tau() > 0.501f);
  return job.needs_v ? reflects == ALL_LANES : reflects != 0;
}

DEVICE float top_of_basis(int row, int column, u32 negated) {
  const float top = shared().own.top[row][column], r = shared().own.r[row][column];
  return row > column ? top : negated >> row & 1 ? top + r : top - r;
}

// A crew warp's piece of the top of Y is half of a StoredTile.
DEVICE Piece top_piece(u32 negated) {
  Piece piece;
  UNROLL for (int k = 0; k < 4; ++k) {
    const int row = 16 * (warp_id() >> 1) + tile_row(k & 2), column = tile_column(2 * (warp_id() & 1) + (k & 1));
    const float upper = top_of_basis(row, column, negated), lower = top_of_basis(row + 1, column, negated);
    to_halves<true>(upper, lower, piece.hi[k], piece.lo[k]);
  }
  return piece;
}

DEVICE void store_top_piece(const Piece& piece, int quarter, StoredTile* hi, StoredTile* lo) {
  const int at = 128 * quarter + lane_id();
  UNROLL for (int k = 0; k < 4; ++k)
    reinterpret_cast<u32*>(hi)[at + 32 * k] = piece.hi[k], reinterpret_cast<u32*>(lo)[at + 32 * k] = piece.lo[k];
}

// Rounding its diagonal entry changes the length of a column of Y, which this factor restores.
DEVICE float own_amends(u32 negated) {
  const int lane = lane_id();
  const float y = top_of_basis(lane, lane, negated), error = unpack_halves(pack_halves(y, 0.f)).x - y;
  return 1.f - error * y * reciprocal(fmaf(y, y, shared().total[lane][lane]));
}

// Four warps hold a quarter each of M.
template <bool AMENDED> DEVICE RowQuarter kernel_piece(float amends = 1.f) {
  const int quarter = warp_id() % CREW;
  float m[STEPS];
  UNROLL for (int k = 0; k < STEPS; ++k) m[k] = kernel_entry(k, quarter);
  UNROLL for (int k = 0; k < STEPS && AMENDED; ++k) m[k] *= amends * from_lane(amends, CREW * k + quarter);
  return RowQuarter(m);
}
