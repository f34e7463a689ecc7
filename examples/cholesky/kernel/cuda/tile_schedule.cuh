// The order of the tasks. A task waits only for lower tickets, so the grid needs no barrier and cannot lock up.
#pragma once
#include "tile_task.cuh"

// Matrices advance in groups, so that a task's operands are ready by its turn, and still in L2. In round r, group r - s
// takes step s: the first diagonal tile for s = 0, and else the tiles under the diagonal in column s - 1.
struct Schedule {
  int round = 0, step = 0;
  u32 first = 0;  // ticket of that step

  // Tickets must not fall from call to call.
  DEVICE Task task(const BlockedJob& job, u32 ticket) {
    for (;;) {
      const int begin = (round - step) * job.group, matrices = min(job.batch - begin, job.group), top = job.first + step;
      if (matrices <= 0) return {-1};
      const u32 place = ticket - first, count = matrices * (step ? job.tiles - top : 1);
      if (place < count) return {int(begin + place % matrices), int(top + place / matrices), step ? top - 1 : top};
      first += count;
      if (step > 0 && begin + job.group < job.batch) --step;
      else step = min(++round, job.last - job.first);
    }
  }
};
