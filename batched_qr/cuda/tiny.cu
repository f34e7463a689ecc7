// Householder QR of matrices up to 64 x 64, with a thread block for each.
#include "householder.cuh"
#include "tiny_job.cuh"

constexpr int SIDE = 32 * WARPS;
static_assert(sizeof(Desk<SIDE>) == SHARED_BYTES, "the launcher must ask for this much");

extern "C" __global__ void __launch_bounds__(SIDE) tiny(const TinyJob job) {
  const i64 matrix = blockIdx.x;
  const int own = thread_id(), height = own < job.n ? job.m : 0;
  Column<SIDE> column = {shared_memory<Desk<SIDE>>(), own};
  const float* a = job.a + matrix * job.a_matrix + own * job.a_column;
  if (own < job.m) prefetch(job.a + matrix * job.a_matrix + own * job.a_row);  // L2 is coherent, so it may be early
  await_kernel_ahead();  // no __ldg below, which the compiler could move ahead of this
  UNROLL for (int i = 0; i < SIDE; ++i, a = settled(a + job.a_row)) column.x[i] = i < height ? *a : 0.f;
  column.factor(job.m, job.n, job.out + matrix * job.out_matrix, job.out_row, job.tau + matrix * job.tau_matrix);
}
