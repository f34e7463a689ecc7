// Left-looking blocked Householder QR of a whole batch, in one launch.
//
// Each task loads its 32 columns, applies the earlier panels as they are published, factors its own panel,
// publishes that, and stores its columns. So A is read once, H is written once, and look-ahead is free.
#include "columns.cuh"
#include "panel.cuh"

// Tells a warp which of the earlier panels it can apply, looking at 32 of them at a time.
struct Progress {
  const u32* status;
  int count, base = 0;
  u32 ready = 0, live = 0, has_lo = 0;

  DEVICE bool says(u32 mask, int panel) const { return panel - base < 32 && (mask >> (panel - base) & 1); }

  // The first panel from this one on that reflects anything, or `count`. Without WAIT, -1 if that is not known.
  template <bool WAIT> DEVICE int next(int panel) {
    while (panel < count && !says(live, panel)) {
      if (says(ready, panel)) ++panel;
      else if (WAIT) look(panel);
      else return -1;
    }
    return panel;
  }

  DEVICE void look(int panel) {
    u32 word = panel + lane_id() < count ? load_acquire(status + panel + lane_id()) : 0;
    base = panel;
    ready = __ballot_sync(ALL_LANES, word & READY);
    live = __ballot_sync(ALL_LANES, word & LIVE);
    has_lo = __ballot_sync(ALL_LANES, word & HAS_LO);
  }
};

template <bool SPLIT> DEVICE void apply_earlier_panels(Block& c, const Job& job, const Task& task, Team& team) {
  Progress progress = {job.status + panel_index(job, task.matrix, task.member, 0),
                       min(min(task.block, panel_count(job)), (task.member + 1) * SPAN / 2)};
  auto fetch = [&](int panel, int side) {
    fetch_panel<SPLIT>(job, task, task.member, panel, progress.says(progress.has_lo, panel), side);
  };
  int panel = -1, ahead = -1;
  ROLLED for (int side = 0;; side ^= 1) {
    const bool under_way = ahead >= 0;
    panel = under_way ? ahead : progress.next<true>(panel + 1);
    if (panel >= progress.count) break;
    if (!under_way) fetch(panel, side);
    ahead = SPLIT ? -1 : progress.next<false>(panel + 1);
    if (ahead >= 0 && ahead < progress.count) fetch(ahead, side ^ 1);
    else commit_copies();
    await_copies<1>();
    __syncwarp();
    reflect<SPLIT>(c, fetched<SPLIT>(job, task, panel, side), team);
  }
}

DEVICE bool has_panel(const Job& job, const Task& task) {
  return task.block < panel_count(job) && task.member >= lowest_member(task.block);
}

// Columns that need no work: all of H and tau there is `value`.
DEVICE void fill(const Job& job, const Task& task, float value) {
  const int steps = min(job.m, job.n), column = PANEL * task.block + threadIdx.x;
  if (has_panel(job, task) && threadIdx.x == 0)
    store_relaxed(job.status + panel_index(job, task.matrix, task.member, task.block), READY);
  if (task.member == 0 && threadIdx.x < PANEL && column < steps) job.tau[i64(task.matrix) * steps + column] = value;
  store_columns(job, task, [&](int, int, int) { return value; });
}

template <bool SPLIT> DEVICE void work(Block& c, const Job& job, const Task& task, Team& team, const Care& care) {
  apply_earlier_panels<SPLIT>(c, job, task, team);
  const bool factors = has_panel(job, task);
  if (factors) factor_panel<SPLIT>(c, job, task, team, care.growth, care.is_zero);
  else team.leave();

  const u32 holds_v = factors ? task.reach(job, task.block) : 0;
  UNROLL for (int q = 0; q < 4; ++q) {
    const Scale undo = Scale::of(-from_lane(care.exponent, tile_column(q)));
    UNROLL for (int i = 0; i < TILES; ++i)
      UNROLL for (int r = 0; r < 4; ++r)
        c[i].x[q][r] = holds_v >> i & 1 ? rounded<SPLIT>(c[i].x[q][r]) / V_SCALE : undo(c[i].x[q][r]);
    if (factors && task.in_diagonal_warp())
      UNROLL for (int r = 0; r < 4; ++r) {
        int row = 16 * warp_id() + tile_row(r);
        if (row <= tile_column(q)) c[0].x[q][r] = undo(shared().own.r[row][tile_column(q)]);
      }
  }
  store_columns(job, task, [&](int i, int q, int r) { return c[i].x[q][r]; });
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) factor(const Job job) {
  const Task task = Task::take(job);
  Team team(job, task);
  Block c;
  load_columns(c, job, task);
  const Care care = assess(c, job, task, team);
  if (!care.finite || care.negligible) return fill(job, task, care.finite ? 0.f : not_a_number());
  UNROLL for (int q = 0; q < 4; ++q) {
    const Scale scale = Scale::of(from_lane(care.exponent, tile_column(q)));
    UNROLL for (int k = 0; k < 4 * TILES; ++k) c[k / 4].x[q][k % 4] = scale(c[k / 4].x[q][k % 4]);
  }
  if (care.split) work<true>(c, job, task, team, care);
  else work<false>(c, job, task, team, care);
}
