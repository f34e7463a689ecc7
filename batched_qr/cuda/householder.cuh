// Plain Householder QR in FP32 of a matrix of up to SIDE x SIDE, by a thread for each column. SIDE is 32 or 64.
#pragma once
#include "numbers.cuh"

constexpr float NOTHING = 0x1p-100f;  // a squared norm that is far under the rounding of its column

// Both zeros count as positive, because adding nothing may turn one into the other.
DEVICE float sign_of(float x) { return x < 0.f ? -1.f : 1.f; }

// The scalars of a reflector follow from its column's entry `alpha` on the diagonal, and the squared norm `below` that.
// The quickest form is I - weight u u^T, where u is the column with `head` on the diagonal.
struct alignas(16) Reflector {
  float head, weight;

  DEVICE static Reflector of(float alpha, float below) {
    const float square = below + fmaf(alpha, alpha, 0x1p-126f), norm = square * reciprocal_root(square);
    return {fmaf(sign_of(alpha), norm, alpha), below < NOTHING ? 0.f : reciprocal(fmaf(fabsf(alpha), norm, square))};
  }
};

// The same in LAPACK's form: R's entry, tau, and the factor that turns the column into v.
struct Finished {
  float beta, tau, scale;

  DEVICE Finished(float alpha, float below) {
    const bool idle = below < NOTHING;
    const float square = fmaf(alpha, alpha, below), root = refined_reciprocal_root(square);
    beta = idle ? alpha : -sign_of(alpha) * square * root;
    tau = idle ? 0.f : fmaf(fabsf(alpha), root, 1.f);
    scale = idle ? 0.f : refined_reciprocal(alpha - beta);
  }
};

template <int SIDE> struct Desk {
  float posted[SIDE];      // the column that makes this step's reflector
  float rows[SIDE][SIDE];  // those that have left the registers
  Reflector reflector;
};

// Leaves out the first entry.
template <int HEIGHT, int N, int SIDE> DEVICE float dot_below(const float (&a)[N], const float (&b)[SIDE]) {
  float sums[4] = {};
  UNROLL for (int i = 1; i < HEIGHT; ++i) sums[i & 3] = fmaf(a[i], b[i], sums[i & 3]);
  return (sums[1] + sums[2]) + (sums[3] + sums[0]);
}

// A column from the current row down. Each step moves it up by one register.
template <int SIDE> struct Column {
  Desk<SIDE>& desk;
  int number;
  float x[SIDE];
  float below, own_below;  // the squared norm under the current row, and under the diagonal

  // Every thread gets that of column j. All have read the post by then.
  DEVICE Reflector from_column(Reflector own, int j) {
    if (SIDE == 32) return __syncwarp(), Reflector{from_lane(own.head, j), from_lane(own.weight, j)};
    if (number == j) desk.reflector = own;
    __syncthreads();
    return desk.reflector;
  }

  // Every column gets ready to make reflector j, so that its norm need not wait for the post.
  template <int HEIGHT> DEVICE void offer(int j) {
    float v[HEIGHT];
    UNROLL for (int i = 0; i < HEIGHT; ++i) v[i] = x[i];
    if (number == j) store_floats(desk.posted, v);
    below = dot_below<HEIGHT>(x, x);
  }

  // Reflects with column j, whose entries all lie in the first HEIGHT registers.
  template <int HEIGHT> DEVICE void step(int j) {
    float v[HEIGHT];
    if (SIDE == 32) __syncwarp();
    else __syncthreads();
    load_floats(v, desk.posted);
    const float dot = dot_below<HEIGHT>(v, x), later = number > j;
    const Reflector reflector = from_column(Reflector::of(x[0], below), j);
    const float factor = fmaf(reflector.head, x[0] * later, dot * later) * -reflector.weight;
    if (number == j) own_below = below;
    desk.rows[j][number] = fmaf(reflector.head, factor, x[0]);
    UNROLL for (int i = 1; i < HEIGHT; ++i) x[i - 1] = fmaf(v[i], factor, x[i]);
    x[HEIGHT - 1] = 0.f;
    offer<HEIGHT>(j + 1);
  }

  // Takes the steps from j on. After each STAGE rows that a column sheds, it goes on in fewer registers.
  template <int HEIGHT, int STAGE> DEVICE void run(int j, int m, int steps) {
    ROLLED for (const int end = min(steps, m - HEIGHT + STAGE); j < end; ++j) step<HEIGHT>(j);
    if constexpr (HEIGHT > STAGE) run<HEIGHT - STAGE, STAGE>(j, m, steps);
  }

  // Factors the m x n matrix that the threads hold in `x`, with zeros around it. No square may overflow.
  // Leaves H in `rows`, but for the scale of the part below the diagonal.
  template <int STAGE> DEVICE Finished reflect_all(int m, int n) {
    const int steps = min(m, n);
    offer<SIDE>(0);
    run<SIDE, STAGE>(0, m, steps);
    if (steps < m)
      UNROLL for (int i = 0; i < SIDE; ++i)
        if (steps + i < m) desk.rows[steps + i][number] = x[i];
    const Finished finished(desk.rows[number][number], own_below);
    desk.rows[number][number] = finished.beta;
    return finished;
  }

  // The same at any scale. The rows of H lie `pitch` apart.
  DEVICE void factor(int m, int n, float* h, i64 pitch, float* tau) {
    const int steps = min(m, n), height = number < n ? m : 0;
    u32 largest = 0;  // as bits, among which NaN sorts highest
    UNROLL for (int i = 0; i < SIDE; ++i) largest = max(largest, __float_as_uint(fabsf(x[i])));
    const int exponent = min(30 - exponent_of(__uint_as_float(largest)), 126);  // no square overflows or underflows
    const bool finite = largest < 0x7f800000u;
    const bool all = SIDE == 32 ? __all_sync(ALL_LANES, finite) : __syncthreads_and(finite);
    const float scale = all ? power_of_two(exponent) : not_a_number();
    UNROLL for (int i = 0; i < SIDE; ++i) x[i] *= scale;

    const Finished finished = reflect_all<8>(m, n);
    const float undo = power_of_two(-exponent);
    if (number < steps) tau[number] = finished.tau;
    h += number;
    UNROLL for (int i = 0; i < SIDE; ++i) x[i] = desk.rows[i][number] * (i > number ? finished.scale : undo);
    UNROLL for (int i = 0; i < SIDE; ++i, h = settled(h + pitch))
      if (i < height) *h = x[i];
  }
};
