// Householder QR of matrices up to 32 x 32, in FP32: a warp for each matrix, and a lane for each column.
#include "numbers.cuh"

constexpr int SIDE = 32;

struct TinyJob {
  const float* a;
  float* h;  // row-major, like Q
  float* tau;
  float* q;
  i64 a_matrix, a_row, a_column, batch;
  int m, n, q_columns;
};

// A column from the current row down. Each step moves it up by one register.
struct Column {
  float x[SIDE];
  Scale undo;
  float v_scale = 0.f, tau = 0.f;

  // Reflects with column j, whose entries all lie in the first HEIGHT registers. Returns this column's H[j].
  template <int HEIGHT> DEVICE float step(int j) {
    const int lane = lane_id();
    float v[HEIGHT], dots[4] = {};
    UNROLL for (int i = 0; i < HEIGHT; ++i) v[i] = from_lane(x[i], j);
    UNROLL for (int i = 1; i < HEIGHT; ++i) dots[i & 3] = fmaf(v[i], x[i], dots[i & 3]);
    const float dot = (dots[0] + dots[1]) + (dots[2] + dots[3]), below = from_lane(dot, j), alpha = v[0];
    const bool idle = below < 0x1p-100f;  // nothing, or 2^-80 of the column
    const float square = fmaf(alpha, alpha, below), root = refined_reciprocal_root(square);
    const float beta = idle ? alpha : alpha >= 0.f ? -square * root : square * root;
    const float scale = idle ? 0.f : reciprocal(alpha - beta), tau_j = idle ? 0.f : fmaf(fabsf(alpha), root, 1.f);
    const float w = lane > j ? tau_j * fmaf(dot, scale, x[0]) : 0.f;
    const float entry = lane < j ? x[0] * v_scale : undo(lane == j ? beta : x[0] - w);
    if (lane == j) v_scale = scale, tau = tau_j;
    UNROLL for (int i = 1; i < HEIGHT; ++i) x[i - 1] = fmaf(v[i], -w * scale, x[i]);
    x[HEIGHT - 1] = 0.f;
    return entry;
  }
};

DEVICE i64 own_matrix() { return i64(blockIdx.x) * WARPS + warp_id(); }

extern "C" __global__ void __launch_bounds__(32 * WARPS) tiny(const TinyJob job) {
  hold_ids();
  const i64 matrix = own_matrix();
  const int lane = lane_id(), m = job.m, n = job.n, steps = min(m, n);
  if (matrix >= job.batch) return;

  Column column;
  const float* a = job.a + matrix * job.a_matrix + lane * job.a_column;
  UNROLL for (int i = 0; i < SIDE; ++i) column.x[i] = i < m && lane < n ? __ldg(a + i * job.a_row) : 0.f;
  u32 largest = 0;  // as bits, among which NaN sorts highest
  UNROLL for (int i = 0; i < SIDE; ++i) largest = max(largest, __float_as_uint(fabsf(column.x[i])));
  const int exponent = 30 - exponent_of(__uint_as_float(largest));  // no square overflows or underflows
  Scale scale = Scale::of(exponent);
  if (__any_sync(ALL_LANES, largest >= 0x7f800000u)) scale.first = not_a_number();
  UNROLL for (int i = 0; i < SIDE; ++i) column.x[i] = scale(column.x[i]);
  column.undo = Scale::of(-exponent);

  float* h = job.h + matrix * m * n + lane;
  int j = 0;
  auto emit = [&](float entry) { if (lane < n) h[j * n] = entry; };
  ROLLED for (; j < steps && m - j > 24; ++j) emit(column.step<32>(j));
  ROLLED for (; j < steps && m - j > 16; ++j) emit(column.step<24>(j));
  ROLLED for (; j < steps && m - j > 8; ++j) emit(column.step<16>(j));
  ROLLED for (; j < steps; ++j) emit(column.step<8>(j));
  UNROLL for (int i = 0; i < SIDE; ++i, ++j) {
    if (j >= m) break;
    emit(column.x[i] * column.v_scale);
  }
  if (lane < steps) job.tau[matrix * steps + lane] = column.tau;
}

// Q, from the H and tau of `tiny`.
extern "C" __global__ void __launch_bounds__(32 * WARPS) tiny_q(const TinyJob job) {
  hold_ids();
  const i64 matrix = own_matrix();
  const int lane = lane_id(), m = job.m, n = job.n, steps = min(m, n);
  if (matrix >= job.batch) return;

  float reflector[SIDE], q[SIDE];
  const float tau = lane < steps ? job.tau[matrix * steps + lane] : 0.f;
  UNROLL for (int i = 0; i < SIDE; ++i) {
    q[i] = i == lane;
    reflector[i] = i > lane && i < m && lane < steps ? job.h[(matrix * m + i) * n + lane] : q[i];
  }
  ROLLED for (int j = steps - 1; j >= 0; --j) {
    float v[SIDE], dots[4] = {};
    UNROLL for (int i = 0; i < SIDE; ++i) v[i] = from_lane(reflector[i], j);
    UNROLL for (int i = 0; i < SIDE; ++i) dots[i & 3] = fmaf(v[i], q[i], dots[i & 3]);
    const float w = from_lane(tau, j) * ((dots[0] + dots[1]) + (dots[2] + dots[3]));
    UNROLL for (int i = 0; i < SIDE; ++i) q[i] = fmaf(v[i], -w, q[i]);
  }
  UNROLL for (int i = 0; i < SIDE; ++i)
    if (i < m && lane < job.q_columns) job.q[(matrix * m + i) * job.q_columns + lane] = q[i];
}
