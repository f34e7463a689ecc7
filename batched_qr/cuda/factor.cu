// Left-looking blocked Householder QR of a whole batch, in one launch.
//
// Each task loads its 32 columns, applies the earlier panels as they are published, factors its own panel,
// publishes that, and stores its columns. So A is read once, H is written once, and look-ahead is free.
// A thread block that STAYS goes on to another task, whose columns arrive while it ends the last.
#include "columns.cuh"
#include "corner.cuh"
#include "earlier.cuh"
#include "panel.cuh"

DEVICE bool has_panel(const Job& job, const Task& task) {
  return task.block < job.panels && task.member >= lowest_member(job, task.block);
}

// Says that the task has no reflectors, and sets its tau to `value`.
DEVICE void skip_panel(const Job& job, const Task& task, float value) {
  const int steps = min(job.m, job.n), column = PANEL * task.block + thread_id();
  if (has_panel(job, task) && thread_id() == 0)
    store_relaxed(job.status + panel_index(job, task.matrix, task.member, task.block), READY);
  if (task.has_diagonal() && thread_id() < PANEL && column < steps) job.tau[i64(task.matrix) * steps + column] = value;
  if (STAYS) announce(job, take_ticket(job));
}

template <bool SPLIT> DEVICE void work(Block& c, const Job& job, const Task& task, Team& team) {
  forget_addresses();
  bool factors = false, staged = false, has_corner = false;
  if (const bool left = apply_earlier_panels<SPLIT>(c, job, task, team); left && has_panel(job, task)) {
    staged = factor_panel<SPLIT>(c, job, task, team), factors = true;
  } else {
    team.leave(), skip_panel(job, task, 0.f);
    has_corner = left && task.in_diagonal_warp() && PANEL * task.block < min(job.m, job.n);
  }
  if (STAYS && !staged) __syncthreads(), stage_columns(job);

  forget_addresses();
  const u32 holds_v = factors ? task.reach(job, task.block) : 0;
  const ColumnScales undo(-shared().care.exponent[lane_id()]);
  store_columns(job, task, [&](int i) {
    Tile tile = c[i];
    if (holds_v >> i & 1) tile = rounded<SPLIT>(tile, 1 / V_SCALE);
    else undo.apply(tile);
    if (i == 0 && factors && task.in_diagonal_warp())
      UNROLL for (int k = 0; k < 16; ++k) {
        const int row = 16 * warp_id() + tile_row(k % 4), column = tile_column(k / 4);
        const float r = undo.of[k / 4](shared().own.r[row][column]);
        if (row <= column) tile.x[k / 4][k % 4] = r;
      }
    if (i == 0 && has_corner) lay_out_corner(tile);
    return tile;
  });
  if (has_corner) factor_corner(job, task);
}

DEVICE void do_task(const Job& job, const Task& task) {
  const u32 peeked = peek_norms(job, task);
  Team team(job, task);
  Block c;
  load_columns(c, job, task);
  assess(c, job, task, team, peeked, [&] { expect_fetches(), gather_news(job, task, 0, false); });
  const Care& care = shared().care;
  // A vote tells the compiler that all lanes agree.
  if (__all_sync(ALL_LANES, !care.finite || care.negligible)) {
    const float value = care.finite ? 0.f : not_a_number();
    skip_panel(job, task, value);
    if (STAYS) __syncthreads(), stage_columns(job);
    return fill_columns(job, task, value);
  }
  const ColumnScales scales(care.exponent[lane_id()]);
  UNROLL for (int i = 0; i < TILES; ++i) scales.apply(c[i]);
  if (__all_sync(ALL_LANES, care.split)) work<true>(c, job, task, team);
  else work<false>(c, job, task, team);
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) factor(const Job job) {
  if (!STAYS && !TEAMS) prefetch_columns(job, Task::of(job, blockIdx.x));  // that ticket is about to be taken
  await_kernel_ahead();  // every load depends on the ticket, so none can move ahead of this
  first_task(job);
  stage_columns(job);
  ROLLED do {
    forget_addresses();
    const Task task = next_task();
    if (!task.exists(job)) return;
    do_task(job, task);
  } while (STAYS);
}
