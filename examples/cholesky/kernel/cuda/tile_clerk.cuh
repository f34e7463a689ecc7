// The warp that announces what the workers have stored, and keeps the accounts of the residual.
#pragma once
#include "tile_task.cuh"

// Sums are integers, so their order does not matter. The largest running sum is the largest final one.
DEVICE void book_residual(const BlockedJob& job, const Desk& desk, const Task& task) {
#if !SPLIT
  const float most = 0x1p31f / (job.tiles + 1);
  Verdict* sums = job.sums() + task.strip(job, 0) * TILE;
  u32 residual = 0, norm = 0;
  auto add_residual = [&](int at, float sum) {
    const float units = sum * job.residual_unit + 1.f;
    const u32 amount = fminf(units, most), total = atomicAdd(&sums[at].residual, amount) + amount;
    residual = max(residual, units < most ? total : ~0u);
  };
  UNROLL for (int i = lane_id(), turn = 0; turn < TILE / 32; ++turn, i += 32) {
    float across = desk.rows[i], down = 0.f;
    UNROLL for (int worker = 0; worker < WORKERS; ++worker) {
      down += desk.columns[0][worker][i];
      if (task.factors(job) && worker > i / SIDE) across += desk.columns[1][worker][i];
    }
    if (task.solves()) add_residual(TILE * task.column + i, down);
    add_residual(TILE * task.row + i, across);
    const u32 amount = TILE * task.row + i < job.n ? fminf(4.f * desk.norms[i], most) : 0.f;
    norm = max(norm, atomicAdd(&sums[TILE * task.row + i].norm, amount) + amount);
  }
  residual = __reduce_max_sync(ALL_LANES, residual), norm = __reduce_max_sync(ALL_LANES, norm);
  if (lane_id() == 0) atomicMax(&job.verdicts()[task.matrix].residual, residual), atomicMax(&job.verdicts()[task.matrix].norm, norm);
#endif
}

DEVICE void run_clerk(const BlockedJob& job) {
  u32 solved = 0;  // the parity of each desk's count
  for (int count = 0;; ++count) {
    Desk& desk = shared().desks[count & 1];
    desk.ready.await(count / 2);
    const Task task = desk.task;
    if (!task.exists()) return;
    if (task.solves()) {
      const u32 round = solved >> (count & 1);
      ROLLED for (int pairs = 0; pairs < BLOCKS / 2;) {
        desk.stored[pairs++].await(round);
        while (pairs < BLOCKS / 2 && __all_sync(ALL_LANES, desk.stored[pairs].has_ended(round))) ++pairs;
        raise_counter(task.progress(job, task.row), BLOCKS * task.column + 2 * pairs);
      }
      solved ^= 1 << (count & 1);
    }
    desk.done.await(count / 2);
    book_residual(job, desk, task);
    desk.closed.arrive();
  }
}
