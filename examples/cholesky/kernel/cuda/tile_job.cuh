// The argument of the blocked route's kernels, and what lies in its scratch memory.
#pragma once
#include "ptx.cuh"

constexpr int TILE = 128;

// Sums of |L L^T - A| and of |A| for the FP16 attempt, in units in which it stands unless the first is larger.
struct Verdict {
  u32 residual, norm;
  DEVICE bool stands() const { return residual <= norm; }
};

struct Packet;
struct Slab;

struct BlockedJob {
  const float* a;
  float* l;
  char* scratch;
  uint2* halves;          // with PANELS: the scaled L in FP16, by rows, filled up to whole tiles
  const float* products;  // with PANELS: the library's product of the earlier panels
  i64 redo_at, sums_at, verdicts_at, packets_at, slabs_at;  // in `scratch`, which is zeroed up to the packets
  int batch, n, tiles, group;
  int first, last;  // a launch makes the columns of tiles from `first` to before `last`
  float residual_unit;

  DEVICE u32* counters(bool redo) const { return reinterpret_cast<u32*>(scratch + (redo ? redo_at : 0)); }
  DEVICE u32* ticket(bool redo) const { return counters(redo) + first; }
  // [matrix][row of tiles]: how many slabs and then packets are published
  DEVICE u32* progress(bool redo) const { return counters(redo) + (tiles + 31 & ~31); }
  DEVICE Verdict* sums() const { return reinterpret_cast<Verdict*>(scratch + sums_at); }  // [matrix][column]
  DEVICE Verdict* verdicts() const { return reinterpret_cast<Verdict*>(scratch + verdicts_at); }  // their largest
  DEVICE Packet* packets() const { return reinterpret_cast<Packet*>(scratch + packets_at); }
  DEVICE Slab* slabs() const { return reinterpret_cast<Slab*>(scratch + slabs_at); }

  DEVICE const float* product(int matrix, int row, int column) const {
    return products + (i64(matrix) * TILE * (tiles - first) + row - TILE * first) * (TILE * (last - first)) + column - TILE * first;
  }
};
