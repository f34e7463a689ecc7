// A square panel is ill-conditioned even in a Gaussian matrix, and would take several passes. So unless Q is wanted,
// one warp factors the last corner of a square matrix by plain Householder, and makes neither V nor T.
#pragma once
#include "task.cuh"

// The first two warps hold the corner, and lay it on the desk.
DEVICE void lay_out_corner(const Tile& tile) {
  UNROLL for (int r = 0; r < 4; ++r)
    *reinterpret_cast<float4*>(shared().desk.rows[16 * warp_id() + tile_row(r)] + tile_column(0)) = row_of(tile, r);
}

OUT_OF_LINE void factor_desk(int m, int n, float* h, int pitch, float* tau) {
  hold_ids();
  Column<PANEL> column = {shared().desk, lane_id()};
  UNROLL for (int i = 0; i < PANEL; ++i) column.x[i] = shared().desk.rows[i][lane_id()];
  column.factor(m, n, h, pitch, tau);
}

// The same warps call this once they have stored their columns.
DEVICE void factor_corner(const Job& job, const Task& task) {
  const int first = PANEL * task.block;
  meet_at(CORNER_BARRIER, 2);
  if (warp_id() == 0)
    factor_desk(job.m - first, job.n - first, job.out + (i64(task.matrix) * job.m + first) * job.out_pitch + first,
                job.out_pitch, job.tau + i64(task.matrix) * job.n + first);
}
