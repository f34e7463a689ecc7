// Left-looking Cholesky factorisation of a batch in tiles of 128 x 128, in one launch. Start with tile_task.cuh.
#include "tile_clerk.cuh"
#include "tile_fetcher.cuh"
#include "tile_worker.cuh"

DEVICE bool all_attempts_stand(const BlockedJob& job) {
  bool stand = true;
  for (int matrix = thread_id(); matrix < job.batch; matrix += 32 * WARPS) stand &= job.verdicts()[matrix].stands();
  return __syncthreads_and(stand);
}

DEVICE void set_up_shared() {
  Shared& s = shared();
  const int lane = lane_id();
  if (warp_id() == 0 && lane < STAGES) s.full[lane].expect(1), s.empty[lane].expect(WORKERS);
  if (warp_id() == 1 && lane < BLOCKS) s.column_solved[lane].expect(BLOCKS - lane);
  if (warp_id() == 2 && lane < BLOCKS) s.desks[lane & 1].stored[lane / 2].expect(WORKERS);
  if (warp_id() == 3 && lane < 2) s.desks[lane].ready.expect(1), s.desks[lane].done.expect(WORKERS), s.desks[lane].closed.expect(1);
  if (warp_id() == 4 && lane == 0) s.nearly_factored.expect(1);
  if (warp_id() == 5) s.board.set_up();
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, 1) blocked(const __grid_constant__ BlockedJob job) {
  hold_ids();
  set_up_shared();
  await_kernel_ahead();
  if (SPLIT && all_attempts_stand(job)) return;
  if (warp_id() == FETCHER) Fetcher{job}.run();
  else if (warp_id() == CLERK) run_clerk(job);
  else run_worker(job);
}
