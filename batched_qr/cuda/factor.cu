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
  if (has_panel(job, task) && thread_id() == 0)
    store_relaxed(job.status + panel_index(job, task.matrix, task.member, task.block), READY);
  if (warp_id() == 0) store_tau(job, task, value);
  if (STAYS) announce(job, take_ticket(job)), __syncthreads();
}

enum class Outcome { FACTORED, APPLIED, USED_UP };

// Operands are split from the start if the columns need that. The short panels add most to FP16's error, so columns
// that are `tight` take those split too. Taller matrices have more room, and there the mere code would cost 7%.
DEVICE Outcome apply_and_factor(Block& c, const Job& job, Task& task, Team& team) {
  forget_addresses();
  int first = 0;
  if (__all_sync(ALL_LANES, !shared().care.split)) {
    constexpr bool MAY_SPLIT = !TEAMS && ROWS < 1024;
    auto in_fp16 = [&] {
      if (!MAY_SPLIT) return earlier_panels(job, task);
      const bool splits_short = ALL_SPLIT_SHORT || __all_sync(ALL_LANES, shared().care.tight);
      return min(earlier_panels(job, task), splits_short ? job.first_short : job.panels);
    };
    if (!apply_earlier_panels<false>(c, job, task, team, 0, in_fp16())) return Outcome::USED_UP;
    if (!MAY_SPLIT || in_fp16() == earlier_panels(job, task)) {
      if (!has_panel(job, task)) return Outcome::APPLIED;
      return factor_panel<false>(c, job, task, team), Outcome::FACTORED;
    }
    first = job.first_short;
  }
  forget_addresses();
  apply_earlier_panels<true>(c, job, task, team, first, earlier_panels(job, task));
  if (!has_panel(job, task)) return Outcome::APPLIED;
  return factor_panel<true>(c, job, task, team), Outcome::FACTORED;
}

DEVICE void work(Block& c, const Job& job, Task task, Team& team) {
  const Outcome outcome = apply_and_factor(c, job, task, team);
  const bool factors = outcome == Outcome::FACTORED;
  const bool has_corner =
      outcome == Outcome::APPLIED && task.in_diagonal_warp() && PANEL * task.block < min(job.m, job.n);
  if (!factors) team.leave(), skip_panel(job, task, 0.f);
  if (STAYS) stage_columns(job);

  forget_addresses();
  const u32 holds_v = factors ? task.reach(job, task.block) : 0;
  const ColumnScales undo(-shared().care.exponent[lane_id()]);
  store_columns(job, task, [&](int i) {
    Tile tile = c[i];
    if (i == 0 && has_corner) lay_out_corner(tile);
    if (holds_v >> i & 1)
      UNROLL for (int k = 0; k < 16; ++k) tile.x[k / 4][k % 4] *= 1 / V_SCALE;
    else undo.apply(tile);
    if (i == 0 && factors && task.in_diagonal_warp())
      UNROLL for (int k = 0; k < 16; ++k) {
        const int row = 16 * warp_id() + tile_row(k % 4), column = tile_column(k / 4);
        const float r = undo.of[k / 4](shared().own.r[row][column]);
        if (row <= column) tile.x[k / 4][k % 4] = r;
      }
    return tile;
  });
  if (has_corner) factor_corner(job, task);
}

// The border's columns were loaded as zeros. They become those of I, at the scale of the others.
DEVICE void draw_border(Tile& tile) {
  UNROLL for (int k = 0; k < 16; ++k)
    if (tile_column(k / 4) == tile_row(k % 4)) tile.x[k / 4][k % 4] = STAND_IN;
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
    if (STAYS) stage_columns(job);
    return fill_columns(job, task, value);
  }
  const ColumnScales scales(care.exponent[lane_id()]);
  UNROLL for (int i = 0; i < TILES; ++i) scales.apply(c[i]);
  if (border_of(job) && task.block == 0 && warp_id() == 0) draw_border(c[0]);
  work(c, job, task, team);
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
