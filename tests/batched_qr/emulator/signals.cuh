// Stands in for signals.cuh on the CPU.
#pragma once
#include "ptx.cuh"

inline void meet_at(int barrier, int warps) {
  emulator::arrive(emulator::self->block->named[barrier], 32 * warps, [] { ++emulator::progress; });
}

inline void pass_at(int barrier, int warps) {
  __syncwarp();
  auto& named = emulator::self->block->named[barrier];
  if (named.arrived == 32 * warps - 1) meet_at(barrier, warps);
  else ++named.arrived;
}

struct alignas(8) Signal {
  short warps, missing;
  u32 rounds;

  void expect(int count) { warps = missing = count, rounds = 0; }

  void arrive() {
    __syncwarp();
    if (lane_id() == 0 && --missing == 0) missing = warps, ++rounds, ++emulator::progress;
    __syncwarp();
  }

  bool has_ended(u32 round) { return (rounds ^ round) & 1; }

  void await(u32 round) {
    while (!has_ended(round)) emulator::yield();
    __syncwarp();
  }

  // A copy lands at once, so that starting it early shows.
  void fetch(void* to, const void* from, int bytes) {
    if (bytes % 16) abort();
    if (lane_id() == 0) memcpy(aligned(static_cast<char*>(to), 16), aligned(static_cast<const char*>(from), 16), bytes);
  }

  void arrive_after(int) { arrive(); }
};

inline void settle(float&) {}
inline void order_fetches() {}
inline void order_loads() {}

inline void raise_counter(u32* p, u32 count) {
  __syncwarp();
  *p = max(*p, count), ++emulator::progress, emulator::yield();
  __syncwarp();
}

#ifndef BULK
#define BULK 1
#endif
template <class T> T& fixed_shared_memory() { return shared_memory<T>(); }
inline void check_shared_start() {}
