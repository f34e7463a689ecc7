// The warp that takes tickets, waits for other thread blocks, and copies what they publish to shared memory.
#pragma once
#include "tile_schedule.cuh"

struct Fetcher {
  const BlockedJob& job;
  Schedule schedule;
  Turn turn;
  u32 known[2];  // the progress of the task's row and of its column

  DEVICE Task next_task() {
    for (;;) {
      const Task task = schedule.task(job, from_lane(count_once(job.ticket(SPLIT)), 0));
      if (!SPLIT || !task.exists() || !job.verdicts()[task.matrix].stands()) return task;
    }
  }

  DEVICE void find_scales(Desk& desk, const Task& task) {
#if SPLIT
    const float* a = job.a + i64(task.matrix) * job.n * job.n;
    for (int i = lane_id(); i < TILE; i += 32) {
      auto scale = [&](int at) { return at < job.n ? scale_for(a[i64(at) * (job.n + 1)]) : 1.f; };
      desk.row_scales[i] = scale(TILE * task.row + i), desk.column_scales[i] = scale(TILE * task.column + i);
    }
#endif
  }

  DEVICE void await_progress(const Task& task, u32 of_row, u32 of_column) {
    if (known[0] >= of_row && known[1] >= of_column) return;
    const u32* word = task.progress(job, lane_id() & 1 ? task.column : task.row);
    do {
      const u32 seen = load_acquire(word);
      known[0] = from_lane(seen, 0), known[1] = from_lane(seen, 1);
    } while (known[0] < of_row || known[1] < of_column);
    __syncwarp();
    order_fetches();
  }

  // The slabs of both rows of tiles, left of the task's column, and then the packets of the diagonal tile above.
  DEVICE void fetch_operands(const Task& task) {
    const int slabs = BLOCKS * task.column;
    const Slab *left = task.slabs(job, task.row), *top = task.slabs(job, task.column);
    known[0] = known[1] = 0;
    ROLLED for (int slab = BLOCKS * job.first; slab < slabs; slab += DEPTH, turn.advance()) {
      auto& to = shared().stages[turn.stage].slabs;
      Signal& full = shared().full[turn.stage];
      await_progress(task, slab + DEPTH, slab + DEPTH);
      shared().empty[turn.stage].await(turn.round - 1);
      full.fetch(to.left, left + slab, sizeof to.left);
      full.fetch(to.top, top + slab, sizeof to.top);
      full.arrive_after(sizeof to);
    }
    ROLLED for (int step = 0; step < BLOCKS; ++step, turn.advance()) {
      Signal& full = shared().full[turn.stage];
      await_progress(task, 0, slabs + step + 1);
      shared().empty[turn.stage].await(turn.round - 1);
      full.fetch(&shared().stages[turn.stage].packet, task.packets(job, task.column) + step, Packet::bytes(step));
      full.arrive_after(Packet::bytes(step));
    }
  }

  DEVICE void run() {
    for (int count = 0, factored = 0;; ++count) {
      Desk& desk = shared().desks[count & 1];
      desk.closed.await(count / 2 - 1);
      const Task task = next_task();
      if (lane_id() == 0) desk.task = task;
      if (task.exists()) find_scales(desk, task);
      desk.ready.arrive();
      if (!task.exists()) return;
      if (task.solves()) fetch_operands(task);
      if (task.factors(job)) shared().nearly_factored.await(factored++);  // a ticket should not lie idle for long
    }
  }
};
