// Cholesky of matrices up to 32 x 32, in FP32. Eight lanes share a matrix, and each holds every eighth row.
#include "small_panel.cuh"

constexpr int PANELS = SIDE / WIDTH;
constexpr int PITCH = SIDE + 4;  // so that eight rows lie in different banks
constexpr int MATRICES = 32 / WIDTH;  // of a warp

struct alignas(16) Matrix {
  float at[SIDE][PITCH];
  float padding[4];  // the same for the four matrices
};
struct Shared { Matrix matrices[WARPS][MATRICES]; };
static_assert(sizeof(Shared) == SHARED_BYTES, "the launcher must ask for this much");

// The whole warp moves one matrix. Of A it needs only the lower triangle.
DEVICE void fetch(Matrix& to, const float* a, int n, int lane) {
  if (WHOLE) {
    UNROLL for (int row = lane / 8, i = 0; i < SIDE / 4; ++i, row += 4)
      if (lane % 8 <= i) copy_async_or_zero(reinterpret_cast<float4*>(&to.at[row][lane % 8 * 4]), a + 128 * i + 4 * lane, true);
  } else {
    for (int row = 0; row < SIDE; ++row) to.at[row][lane] = entry_or_identity(a, n, row, lane);
  }
}

DEVICE void put(float* l, const Matrix& from, int n, int lane) {
  if (WHOLE) {
    UNROLL for (int row = lane / 8, i = 0; i < SIDE / 4; ++i, row += 4) {
      float x[4] = {};
      if (lane % 8 <= i) load_floats(x, &from.at[row][lane % 8 * 4]);
      store_floats(l + 128 * i + 4 * lane, x);
    }
  } else {
    for (int row = 0; row < n && lane < n; ++row) l[row * n + lane] = lane <= row ? from.at[row][lane] : 0.f;
  }
}

// Left-looking and in place. x[s][p] is the part of row 8s + own that lies in panel p.
DEVICE void factor(Matrix& matrix, int own) {
  float x[PANELS][PANELS][WIDTH];
  UNROLL for (int p = 0; p < PANELS; ++p) {
    const int first = WIDTH * p;
    UNROLL for (int s = p; s < PANELS; ++s) load_floats(x[s][p], &matrix.at[WIDTH * s + own][first]);
    UNROLL for (int q = 0; q < p; ++q)
      UNROLL for (int j = 0; j < WIDTH; ++j) {
        float above[WIDTH];
        load_floats(above, &matrix.at[first + j][WIDTH * q]);
        UNROLL for (int k = 0; k < WIDTH; ++k)
          UNROLL for (int s = p; s < PANELS; ++s) x[s][p][j] = fmaf(-x[s][q][k], above[k], x[s][p][j]);
      }
    if (p) store_floats(&matrix.at[first + own][first], x[p][p]);
    __syncwarp();
    const Corner corner(&matrix.at[first][first], PITCH);
    __syncwarp();
    UNROLL for (int s = p; s < PANELS; ++s) {
      corner.solve(x[s][p], s == p ? own : WIDTH);
      store_floats(&matrix.at[WIDTH * s + own][first], x[s][p]);
    }
    __syncwarp();
  }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS) small_rows(const SmallJob job) {
  const int lane = thread_id() % 32, warp = thread_id() / 32, n = WHOLE ? SIDE : job.n;
  const i64 first = (i64(blockIdx.x) * WARPS + warp) * MATRICES;
  auto& matrices = shared_memory<Shared>().matrices[warp];
  await_kernel_ahead();
  UNROLL for (int i = 0; i < MATRICES; ++i)
    if (first + i < job.batch) fetch(matrices[i], job.a + (first + i) * n * n, n, lane);
  commit_copies();
  await_copies<0>();
  __syncwarp();
  factor(matrices[lane / WIDTH], lane % WIDTH);
  UNROLL for (int i = 0; i < MATRICES; ++i)
    if (first + i < job.batch) put(job.l + (first + i) * n * n, matrices[i], n, lane);
}
