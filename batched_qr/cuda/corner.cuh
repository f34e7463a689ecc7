// A square panel is ill-conditioned even in a Gaussian matrix, and would take several passes. So unless Q is wanted,
// one warp factors the last corner of a square matrix by plain Householder, and makes neither V nor T.
// This code runs once, so it is not in the instruction cache. It is kept short for that reason.
#pragma once
#include "task.cuh"

// The first two warps hold the corner, and lay it on the desk while it is still scaled.
DEVICE void lay_out_corner(const Tile& tile) {
  UNROLL for (int r = 0; r < 4; ++r)
    *reinterpret_cast<float4*>(shared().desk.rows[16 * warp_id() + tile_row(r)] + tile_column(0)) = row_of(tile, r);
}

OUT_OF_LINE void factor_desk(int m, int n, float* h, int pitch, float* tau) {
  hold_ids();
  Column<PANEL> column = {*pinned(&shared().desk), lane_id()};  // at a constant address, stores go a float at a time
  UNROLL for (int i = 0; i < PANEL; ++i) column.x[i] = shared().desk.rows[i][lane_id()];
  const Finished finished = column.reflect_all<PANEL / 2>(m, n);
  const Scale undo = Scale::of(-shared().care.exponent[lane_id()]);
  if (lane_id() >= n) return;
  tau[lane_id()] = finished.tau;
  _Pragma("unroll 2") for (int i = 0; i < m; ++i) {
    const float x = shared().desk.rows[i][lane_id()];
    h[i * pitch + lane_id()] = i > lane_id() ? x * finished.scale : undo(x);
  }
}

// The same warps call this once they have stored their columns.
DEVICE void factor_corner(const Job& job, const Task& task) {
  const int m = job.m - border_of(job), n = job.n - border_of(job), first = PANEL * task.block - border_of(job);
  meet_at(CORNER_BARRIER, 2);
  if (warp_id() == 0)
    factor_desk(m - first, n - first, job.out + (i64(task.matrix) * m + first) * job.out_pitch + first, job.out_pitch,
                job.tau + i64(task.matrix) * n + first);
}
