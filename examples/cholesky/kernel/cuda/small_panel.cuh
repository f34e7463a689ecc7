// What the two kernels for small matrices share: their argument, and the factoring of eight columns in FP32.
//
// SIDE is the largest n that a build takes. WHOLE says that n is SIDE and that A is aligned to 16 bytes.
// Otherwise the matrix is filled up with the identity.
#pragma once
#include "numbers.cuh"

struct SmallJob {
  const float* a;
  float* l;
  void* scratch;  // not used
  int batch, n;
};

constexpr int WIDTH = 8;  // of a panel

DEVICE float entry_or_identity(const float* a, int n, int row, int column) {
  return row < n && column <= row ? a[row * n + column] : float(row == column);
}

// The square at the top of a panel. Every thread factors all of it, which is quicker than passing pivots around.
// A pivot that is not positive makes its own entry of L NaN, and with it all that follows.
struct Corner {
  float l[WIDTH][WIDTH];  // with reciprocals on the diagonal

  DEVICE Corner(const float* rows, int pitch) {
    UNROLL for (int i = 0; i < WIDTH; ++i) load_floats(l[i], rows + i * pitch);
    UNROLL for (int j = 0; j < WIDTH; ++j) {
      l[j][j] = rsqrtf(l[j][j]);  // which takes subnormal numbers too
      UNROLL for (int i = j + 1; i < WIDTH; ++i) {
        l[i][j] *= l[j][j];
        UNROLL for (int k = j + 1; k <= i; ++k) l[i][k] = fmaf(-l[i][j], l[k][j], l[i][k]);
      }
    }
  }

  // Turns row `row` of the panel into that of L. It may be one of the corner's own.
  DEVICE void solve(float (&x)[WIDTH], int row) const {
    UNROLL for (int j = 0; j < WIDTH; ++j) {
      x[j] = j <= row ? x[j] * l[j][j] : 0.f;
      UNROLL for (int k = j + 1; k < WIDTH; ++k) x[k] = fmaf(-x[j], l[k][j], x[k]);
    }
  }
};
