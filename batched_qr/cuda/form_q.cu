// Forms Q from the V and T that `factor` left: each task applies the panels, last first, to 32 columns of I.
#include "columns.cuh"
#include "reflect.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) form_q(const Job job) {
  constexpr float ONE = 1 << (NORM_EXPONENT - 1);
  const Task task = first_task(job, true);  // late blocks take longest, and none waits for another
  Team team(job, task);
  if (leading_norm(job, task.matrix, job.blocks) >= INFINITE)
    return fill_columns(job, task, not_a_number());

  Block c = {};
  UNROLL for (int q = 0; q < 4; ++q)
    UNROLL for (int r = 0; r < 4; ++r)
      if (task.in_diagonal_warp() && 16 * warp_id() + tile_row(r) == tile_column(q)) c[0].x[q][r] = ONE;

  const int last = job.members - 1;  // the one member that took part in every panel
  int side = 0;
  ROLLED for (int base = min(task.block, job.panels - 1); base >= 0; base -= 32) {
    const int panel = max(base - lane_id(), 0);  // lane i looks at the i-th panel from here
    const u32 status = job.status[panel_index(job, task.matrix, last, panel)], reach = task.reach(job, panel);
    u32 todo = __ballot_sync(ALL_LANES, lane_id() <= base && status & LIVE);
    Reflectors next;
    Source source;
    auto choose_next = [&] {
      const int i = __ffs(todo) - 1;
      next = {base - i, side ^= 1, from_lane(reach, i)};
      const u32 lows = lows_of(job, task, next.panel, next.reach, from_lane(status, i) & HAS_LO);
      source = Source::of(job, task, v_index(job, task.matrix, next.panel), next.reach, lows);
      if (fetches_t()) fetch_t<true>(job, panel_index(job, task.matrix, last, next.panel), side);
    };
    if (todo) choose_next(), source.fetch<true>(job);
    ROLLED while (todo) {
      todo &= todo - 1;
      reflect<true, true>(c, Reflectors(next), team, Whole{}, [&](int i) {
        if (!todo) return;
        if (i == 0) choose_next();
        __syncwarp(), source.fetch_tile<true>(job, i);
      });
    }
  }
  store_columns(job, task, [&](int i) {
    UNROLL for (int k = 0; k < 16; ++k) c[i].x[k / 4][k % 4] /= ONE;
    return c[i];
  });
}
