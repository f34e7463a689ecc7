// Left-looking blocked Householder QR of a whole batch, in one launch.
//
// Each task loads its 32 columns, applies the earlier panels as they are published, factors its own panel,
// publishes that, and stores its columns. So A is read once, H is written once, and look-ahead is free.
#include "columns.cuh"
#include "panel.cuh"

// What a warp knows of the 32 panels from `base` on.
struct Progress {
  int base = 0;
  u32 ready = 0, live = 0, has_lo = 0;

  DEVICE bool says(u32 mask, int panel) const { return panel - base < 32 && (mask >> (panel - base) & 1); }

  DEVICE void await(const u32* status, int panel, int count) {
    u32 word;
    do {
      word = load_acquire(status + min(panel + lane_id(), count - 1));
      ready = __ballot_sync(ALL_LANES, word & READY);
    } while (!(ready & 1));
    base = panel;
    live = __ballot_sync(ALL_LANES, word & LIVE);
    has_lo = __ballot_sync(ALL_LANES, word & HAS_LO);
  }
};

template <bool SPLIT> DEVICE void apply_earlier_panels(Block& c, const Job& job, const Task& task, Team& team) {
  constexpr int AHEAD = SPLIT ? 0 : 1;  // split operands fill both buffers
  const int count = min(min(task.block, job.panels), (task.member + 1) * SPAN / 2);
  Progress progress;
  ROLLED for (int panel = 0, next = 0; panel < count; ++panel) {
    if (!progress.says(progress.ready, panel))
      progress.await(job.status + panel_index(job, task.matrix, task.member, 0), panel, count);
    ROLLED for (; next <= min(panel + AHEAD, count - 1) && progress.says(progress.ready, next); ++next)
      if (progress.says(progress.live, next))
        fetch_panel<SPLIT>(job, task, task.member, next, progress.says(progress.has_lo, next), next & 1);
      else commit_copies();
    if (next > panel + 1) await_copies<1>();
    else await_copies<0>();
    __syncwarp();
    if (progress.says(progress.live, panel)) reflect<SPLIT>(c, fetched<SPLIT>(job, task, panel, panel & 1), team);
    else __syncthreads();
  }
}

DEVICE bool has_panel(const Job& job, const Task& task) {
  return task.block < job.panels && task.member >= lowest_member(task.block);
}

// Columns that need no work: all of H and tau there is `value`.
DEVICE void fill(const Job& job, const Task& task, float value) {
  const int steps = min(job.m, job.n), column = PANEL * task.block + thread_id();
  if (has_panel(job, task) && thread_id() == 0)
    store_relaxed(job.status + panel_index(job, task.matrix, task.member, task.block), READY);
  if (task.member == 0 && thread_id() < PANEL && column < steps) job.tau[i64(task.matrix) * steps + column] = value;
  fill_columns(job, task, value);
}

template <bool SPLIT> DEVICE void work(Block& c, const Job& job, const Task& task, Team& team, const Care& care) {
  apply_earlier_panels<SPLIT>(c, job, task, team);
  const bool factors = has_panel(job, task);
  if (factors) factor_panel<SPLIT>(c, job, task, team, care.growth, care.is_zero);
  else team.leave();

  const u32 holds_v = factors ? task.reach(job, task.block) : 0;
  const ColumnScales undo(-care.exponent);
  store_columns(job, task, [&](int i) {
    Tile tile = c[i];
    if (holds_v >> i & 1) tile = rounded<SPLIT>(tile, 1 / V_SCALE);
    else undo.apply(tile);
    if (i == 0 && factors && task.in_diagonal_warp())
      UNROLL for (int k = 0; k < 16; ++k) {
        const int row = 16 * task.warp + tile_row(k % 4), column = tile_column(k / 4);
        const float r = undo.of[k / 4](shared().own.r[row][column]);
        if (row <= column) tile.x[k / 4][k % 4] = r;
      }
    return tile;
  });
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) factor(const Job job) {
  const Task task = Task::take(job);
  Team team(job, task);
  Block c;
  load_columns(c, job, task);
  const Care care = assess(c, job, task, team);
  if (!care.finite || care.negligible) return fill(job, task, care.finite ? 0.f : not_a_number());
  const ColumnScales scales(care.exponent);
  UNROLL for (int i = 0; i < TILES; ++i) scales.apply(c[i]);
  if (care.split) work<true>(c, job, task, team, care);
  else work<false>(c, job, task, team, care);
}
