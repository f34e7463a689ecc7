// The blocked route's tasks, what they pass to each other, and what lies in shared memory.
//
// A matrix is cut into tiles of 128 x 128, and a tile into blocks of 16 x 16. The build's switches are:
//   SPLIT    operands are the sum of two FP16 numbers, and each row has its own scale. Else the residual is measured.
//   WHOLE    n is a multiple of 128.
//   ALIGNED  n is a multiple of 4.
//   PANELS   a launch makes only some columns, and a library has multiplied those before them.
#pragma once
#include "signals.cuh"
#include "tile_columns.cuh"
#include "tile_job.cuh"
#include "tile_pivots.cuh"

constexpr int BLOCKS = TILE / SIDE, WORKERS = BLOCKS, FETCHER = WORKERS, CLERK = WORKERS + 1;
constexpr int PARTS = SPLIT ? 2 : 1;
constexpr int DEPTH = 2 / PARTS;  // slabs of each side in a stage
static_assert(WARPS == CLERK + 1, "each warp has a role");

using Operand = Rounded<PARTS>;
using StoredOperand = Stored<PARTS>;

// 128 rows by 16 columns of L.
struct Slab { StoredOperand block[BLOCKS]; };

// The factor of a block on the diagonal.
struct Pivots {
#if SPLIT
  Columns columns;
#else
  StoredRows<1> negated_inverse;  // transposed
#endif
  StoredRows<2> diagonal;
};

// What the rows below need of 16 columns of a diagonal tile.
struct Packet {
  Pivots pivots;
  StoredOperand below[BLOCKS - 1];
  DEVICE static int bytes(int step) { return sizeof(Packet) - step * sizeof(StoredOperand); }
};
static_assert(sizeof(Packet) <= 18 * 512 && sizeof(Slab) <= 16 * 512, "the launcher makes this much room");

// A task solves tile (row, column) under the diagonal, or factors tile (row, row), or does one after the other.
struct Task {
  int matrix, row, column;
  DEVICE bool exists() const { return matrix >= 0; }
  DEVICE bool solves() const { return row > column; }
  DEVICE bool factors(const BlockedJob& job) const { return row <= column + 1 && row < job.last; }
  DEVICE i64 strip(const BlockedJob& job, int of) const { return i64(matrix) * job.tiles + of; }
  DEVICE u32* progress(const BlockedJob& job, int of) const { return job.progress(SPLIT) + strip(job, of); }
  DEVICE Packet* packets(const BlockedJob& job, int of) const { return job.packets() + strip(job, of) * BLOCKS; }
  DEVICE Slab* slabs(const BlockedJob& job, int of) const {
    return job.slabs() + (strip(job, 0) * (job.tiles - 1) + i64(of) * (of - 1)) * (BLOCKS / 2);
  }
};

union Stage {
  struct { Slab left[DEPTH], top[DEPTH]; } slabs;
  Packet packet;
};

// What the warps share about one task.
struct alignas(16) Desk {
  Task task;
#if SPLIT
  float row_scales[TILE], column_scales[TILE];
#else
  float columns[2][WORKERS][TILE];  // sums of the residual in the solved and in the factored tile
  float rows[TILE], norms[TILE];    // sums of the residual and of A
#endif
  Signal ready, stored[BLOCKS / 2], done, closed;
};

// A block of the tile to factor, under its diagonal.
union Cell {
  StoredFloats unsolved;
  StoredOperand solved;
};

// what              is written by                      may be read after          may be written again after
// a stage           the fetcher: slabs, or a packet    full                       empty
// solved[step % 2]  each worker, at a step of a solve  that step's ALL_WORKERS    the next step's ALL_WORKERS
// a cell, from A    the worker of its row              the first ALL_WORKERS      its one reader has taken it
//       updated     that reader                        the first PIVOTS_READY     the worker of its row has taken it
//       solved      the worker of its row              column_solved              the task's last ALL_WORKERS
// pivots[p]         worker p                           PIVOTS_READY, but their   the task's last ALL_WORKERS
//                                                      diagonal after column_solved
// the board         the worker that makes pivots       (only by that worker)      its PIVOTS_READY
// desks[task % 2]   the fetcher, then the workers      ready, then done           closed
struct Shared {
  Stage stages[STAGES];
  Slab solved[2];
  Cell cells[BLOCKS * (BLOCKS - 1) / 2];
  Pivots pivots[BLOCKS];
  RowBoard board;
  Desk desks[2];
  Signal full[STAGES], empty[STAGES], column_solved[BLOCKS], nearly_factored;

  DEVICE Cell& cell(int row, int column) { return cells[(row * (row - 1) >> 1) + column]; }
};
static_assert(sizeof(Shared) <= SHARED_BYTES && sizeof(Stage) == 16384, "the launcher counts on these");
DEVICE Shared& shared() { return shared_memory<Shared>(); }

enum NamedBarrier { ALL_WORKERS = 1, PIVOTS_READY };

// A place in the ring of stages.
struct Turn {
  int stage = 0, round = 0;
  DEVICE void advance() { round += (stage + 1) / STAGES, stage = (stage + 1u) % STAGES; }
};

// The power of two that brings a diagonal entry to between 2^8 and 2^10, when it scales both row and column.
DEVICE float scale_for(float diagonal) {
  const int lift = diagonal < 1.f ? 24 : 0;  // for subnormal numbers
  return power_of_two(4 - (exponent_of(diagonal * power_of_two(lift)) - lift >> 1));
}
