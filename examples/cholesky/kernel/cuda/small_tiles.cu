// Cholesky of matrices up to 128 x 128: a thread block holds a matrix in the tensor cores' accumulators.
//
// It is right-looking, eight columns at a time. A thread for each row factors the panel in FP32. The update writes
// each operand as the sum of two TF32 numbers and takes three products, which has FP32's precision and range.
// The first warps take the panel's rows and the last hold the longest rows of A, so the two jobs run side by side.
#include "small_panel.cuh"
#include "tf32.cuh"

constexpr int STRIPS = SIDE / 16 / WARPS;  // of 16 rows, in a warp
constexpr int PANELS = SIDE / WIDTH;

// Two neighbours in a row of L. Each is exactly hi + lo.
struct alignas(16) Pair {
  float hi[2], lo[2];
  DEVICE static Pair of(float a, float b) {
    const float x = __uint_as_float(__float_as_uint(a) + 0x1000 & ~0x1fffu);
    const float y = __uint_as_float(__float_as_uint(b) + 0x1000 & ~0x1fffu);
    return {{x, y}, {a - x, b - y}};
  }
};

// A panel of L. The spare rows spread the banks, and a group of tiles may read past the last row.
struct Panel { Pair pairs[WIDTH / 2][SIDE + WIDTH * GROUP + 2]; };

struct Shared {
  float posted[SIDE][WIDTH];  // the next panel, with all its updates
  Panel panels[2];
};
static_assert(sizeof(Shared) == SHARED_BYTES, "the launcher must ask for this much");

// A warp's rows. Lane 4g + t has columns 2t and 2t + 1 of rows g and g + 8, in each tile of 16 x 8.
struct Rows {
  int top, g, t, n;
  float tiles[STRIPS][PANELS][2][2];  // they move left by one with each panel
  Pair left[STRIPS][2];               // minus these rows of the latest panel

  DEVICE int row(int s, int half) const { return top + 16 * s + 8 * half + g; }
  DEVICE int end() const { return top + 16 * STRIPS; }

  // Not by `__ldg`, which the assembler moves ahead of the wait for the kernel that may still be writing A.
  DEVICE void fetch(const float* a) {
    UNROLL for (int p = 0; p < PANELS; ++p)
      UNROLL for (int i = 0; i < 2 * STRIPS; ++i) {
        const int r = row(i / 2, i % 2), column = WIDTH * p + 2 * t;
        float2 x = {};
        if (!WHOLE) x = make_float2(entry_or_identity(a, n, r, column), entry_or_identity(a, n, r, column + 1));
        else if (WIDTH * p <= r) x = *reinterpret_cast<const float2*>(a + r * SIDE + column);
        tiles[i / 2][p][i % 2][0] = x.x, tiles[i / 2][p][i % 2][1] = x.y;
      }
  }

  // Writes the zeros to the right of these rows' last panel.
  DEVICE void put_zeros(float* l) const {
    const int lane = 4 * g + t;
    if (WHOLE) {
      const int column = end() + lane % (SIDE / 4) * 4;
      UNROLL for (int r = 0; r < 16 * STRIPS; r += 128 / SIDE)
        if (column < SIDE) store_floats(l + (top + r + lane / (SIDE / 4)) * SIDE + column, {0.f, 0.f, 0.f, 0.f});
    } else {
      for (int r = top; r < end(); ++r)
        for (int column = end() + lane; column < n; column += 32) l[r * n + column] = 0.f;
    }
  }

  DEVICE void take(const Panel& panel) {
    UNROLL for (int i = 0; i < 2 * STRIPS; ++i) {
      const Pair x = panel.pairs[t][row(i / 2, i % 2)];
      left[i / 2][i % 2] = {{-x.hi[0], -x.hi[1]}, {-x.lo[0], -x.lo[1]}};
    }
  }

  // Writes these rows of the latest panel, which begins at column `first`.
  DEVICE void put(float* l, int first) const {
    UNROLL for (int i = 0; i < 2 * STRIPS; ++i) {
      const int r = row(i / 2, i % 2), column = first + 2 * t;
      const Pair& x = left[i / 2][i % 2];
      const float2 sum = r < first ? float2{} : make_float2(-x.hi[0] - x.lo[0], -x.hi[1] - x.lo[1]);
      if (WHOLE) *reinterpret_cast<float2*>(l + r * SIDE + column) = sum;
      if (!WHOLE && r < n && column < n) l[r * n + column] = sum.x;
      if (!WHOLE && r < n && column + 1 < n) l[r * n + column + 1] = sum.y;
    }
  }

  // Updates COUNT tiles from tile `from` on, and moves them left. `first` is the column at which tile 0 begins.
  template <int COUNT> DEVICE void update(const Panel& panel, int first, int from) {
    Pair right[COUNT];
    UNROLL for (int j = 0; j < COUNT; ++j) right[j] = panel.pairs[t][first + WIDTH * (from + j) + g];
    UNROLL for (int term = 0; term < 3; ++term)  // the large one first, as it cancels most of the tile
      UNROLL for (int j = 0; j < COUNT; ++j)
        UNROLL for (int s = 0; s < STRIPS; ++s) {
          if (from + j >= PANELS) continue;
          const auto &upper = term == 1 ? left[s][0].lo : left[s][0].hi, &lower = term == 1 ? left[s][1].lo : left[s][1].hi;
          const auto& b = term == 2 ? right[j].lo : right[j].hi;
          auto& c = tiles[s][from + j];
          mma_tf32(c[0][0], c[0][1], c[1][0], c[1][1], upper[0], lower[0], upper[1], lower[1], b[0], b[1]);
        }
    UNROLL for (int j = from; j < from + COUNT; ++j)
      if (j > 1 && j < PANELS) move_left(j);
  }

  DEVICE void move_left(int p) {
    UNROLL for (int i = 0; i < 4 * STRIPS; ++i) tiles[i / 4][p - 1][i / 2 % 2][i % 2] = tiles[i / 4][p][i / 2 % 2][i % 2];
  }

  DEVICE void post(Shared& shared, int p) const {
    UNROLL for (int i = 0; i < 2 * STRIPS; ++i) {
      const auto& x = tiles[i / 2][p][i % 2];
      *reinterpret_cast<float2*>(&shared.posted[row(i / 2, i % 2)][2 * t]) = make_float2(x[0], x[1]);
    }
  }
};

// Makes row `first + own` of the panel that begins at column `first`.
DEVICE void factor_row(Panel& panel, const Shared& shared, int first, int own) {
  float x[WIDTH];
  const Corner corner(shared.posted[first], WIDTH);
  load_floats(x, shared.posted[first + own]);
  corner.solve(x, own);
  UNROLL for (int t = 0; t < WIDTH / 2; ++t) panel.pairs[t][first + own] = Pair::of(x[2 * t], x[2 * t + 1]);
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, RESIDENT) small_tiles(const SmallJob job) {
  hold_ids();
  Shared& shared = shared_memory<Shared>();
  const int own = 32 * warp_id() + lane_id(), n = WHOLE ? SIDE : job.n;
  float* l = job.l + i64(blockIdx.x) * n * n;
  Rows rows = {16 * STRIPS * warp_id(), lane_id() / 4, lane_id() % 4, n};
  await_kernel_ahead();
  rows.fetch(job.a + i64(blockIdx.x) * n * n);
  rows.post(shared, 0);
  __syncthreads();
  rows.put_zeros(l);
  if (own < SIDE) factor_row(shared.panels[0], shared, 0, own);
  ROLLED for (int first = 0; first < n; first += WIDTH) {
    const int next = first + WIDTH, turn = first / WIDTH % 2;
    const Panel& panel = shared.panels[turn];
    __syncthreads();
    if (first < rows.end()) {
      rows.take(panel);
      rows.update<1>(panel, first, 1);
      rows.post(shared, 1);
    }
    __syncthreads();
    if (next + own < SIDE) factor_row(shared.panels[1 - turn], shared, next, own);
    if (first < rows.end()) rows.put(l, first);
    UNROLL for (int from = 2; from < PANELS; from += GROUP)
      if (first + WIDTH * from < rows.end()) rows.update<GROUP>(panel, first, from);
  }
}
