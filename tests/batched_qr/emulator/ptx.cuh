// Stands in for kernel_runtime/cuda/ptx.cuh and for CUDA's built-in functions, on the CPU.
#pragma once
#include "fibers.h"

#include <cmath>
#include <utility>

using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;
using std::max, std::min;

#define DEVICE inline
#define OUT_OF_LINE inline
#define UNROLL
#define ROLLED
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(8) uint2 { u32 x, y; };
struct alignas(16) uint4 { u32 x, y, z, w; };
struct alignas(16) double2 { double x, y; };
inline float2 make_float2(float x, float y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline uint4 make_uint4(u32 x, u32 y, u32 z, u32 w) { return {x, y, z, w}; }
inline double2 make_double2(double x, double y) { return {x, y}; }

struct Index { u32 x; };
template <class T> T* settled(T* p) { return p; }
template <class T> T* pinned(T* p) { return p; }
inline void hold_ids() {}
inline void forget_addresses() {}
inline void forget(int&) {}
inline int thread_id() { return emulator::self->thread; }
inline int warp_id() { return thread_id() / 32; }
inline int lane_id() { return thread_id() % 32; }
#define gridDim Index{emulator::grid_size}
#define blockIdx Index{emulator::self->block->index}

template <class To, class From> To reinterpret(From from) {
  To to{};
  memcpy(&to, &from, min(sizeof to, sizeof from));
  return to;
}

inline float __int_as_float(int x) { return reinterpret<float>(x); }
inline float __uint_as_float(u32 x) { return reinterpret<float>(x); }
inline int __float_as_int(float x) { return reinterpret<int>(x); }
inline u32 __float_as_uint(float x) { return reinterpret<u32>(x); }
inline int __double2hiint(double x) { return reinterpret<u64>(x) >> 32; }
inline double __hiloint2double(u32 hi, u32 lo) { return reinterpret<double>(u64(hi) << 32 | lo); }
inline int __ffs(u32 x) { return __builtin_ffs(x); }
inline int __popc(u32 x) { return __builtin_popcount(x); }
inline float reciprocal(float x) { return 1 / x; }
inline float reciprocal_root(float x) { return 1 / sqrtf(x); }
inline float rsqrtf(float x) { return reciprocal_root(x); }

inline u32 pack_halves(float a, float b) { return reinterpret<u32>(_Float16(a)) | reinterpret<u32>(_Float16(b)) << 16; }
inline float2 unpack_halves(u32 word) { return {float(reinterpret<_Float16>(word)), float(reinterpret<_Float16>(word >> 16))}; }

// Memory

template <class T> T& shared_memory() { return *reinterpret_cast<T*>(emulator::self->block->shared); }

template <class T> T* aligned(T* p, int bytes = sizeof(T)) {
  if (u64(p) % bytes) abort();
  return p;
}

template <class T> T __ldg(const T* p) { return *aligned(p); }
template <class T> T __ldcs(const T* p) { return *aligned(p); }
inline void store_if(bool wanted, float4* p, float4 x) { if (wanted) *aligned(p) = x; }
inline void store_shared_if(bool wanted, float* p, const float* x) { if (wanted) memcpy(aligned(p, 16), x, 16); }
inline float either(bool first, float a, float b) { return first ? a : b; }
inline void await_kernel_ahead() {}
inline void prefetch(const void*) {}
template <class T> T atomicAdd(T* p, T x) { return std::exchange(*p, *p + x); }
inline u32 atomicMax(u32* p, u32 x) { return std::exchange(*p, max(*p, x)); }
inline u32 count_once(u32* p) { return lane_id() ? 0 : (*p)++; }
template <class T> T load_relaxed(const T* p) { return emulator::yield(), *aligned(p); }
inline u32 load_acquire(const u32* p) { return load_relaxed(p); }
inline void store_relaxed(u32* p, u32 word) { *p = word; }
inline void set_bits_release(u32* p, u32 word) { *p |= word, emulator::yield(); }
inline void store_relaxed(uint4* p, uint4 x) { *aligned(p) = x; }

inline u32 add_difference(u32 so_far, u32 a, u32 b) { return so_far | (a ^ b); }
inline void subtract_if(bool wanted, float& x, float a, float b) { if (wanted) x = fmaf(-a, b, x); }

// A copy spoils its target at once and lands as late as it may, so that reading it early or reusing it early shows.
inline void copy_async(void* to, const void* from) {
  memset(aligned(static_cast<char*>(to), 16), 0xff, 16);
  emulator::self->copies.back().push_back({to, aligned(static_cast<const char*>(from), 16)});
}

template <class T> void copy_async_or_zero(T* to, const float* from, bool wanted) {
  static const T zero = {};
  memset(aligned(to), 0xff, sizeof(T));
  emulator::self->copies.back().push_back({to, wanted ? aligned(reinterpret_cast<const T*>(from)) : &zero, sizeof(T)});
}

inline void commit_copies() { emulator::self->copies.emplace_back(); }

template <int PENDING> void await_copies() {
  for (auto& groups = emulator::self->copies; groups.size() > PENDING + 1; groups.pop_front())
    for (auto copy : groups.front()) memcpy(copy.to, copy.from, copy.bytes);
}

// Barriers, and operations of a whole warp

inline long long block_barriers;
inline bool __syncthreads_and(bool x) {
  block_barriers += thread_id() == 0;
  auto& block = *emulator::self->block;
  auto& barrier = block.all;
  barrier.all_so_far &= x;
  emulator::arrive(barrier, block.fibers.size(), [&] { ++emulator::progress, barrier.all = std::exchange(barrier.all_so_far, true); });
  return barrier.all;
}

inline void __syncthreads() { __syncthreads_and(true); }

template <int COUNT> void sync_warps() {
  emulator::arrive(emulator::self->block->named[COUNT / 4], 32 * COUNT, [] { ++emulator::progress; });
}

// Each lane gives some words; `work` fills every lane's results; each lane gets its own.
template <class Work, class... Words> const u64* collective(Work work, Words... words) {
  auto& warp = emulator::self->block->warps[thread_id() / 32];
  const int lane = thread_id() % 32;
  u64* in = warp.in[lane];
  ((*in++ = reinterpret<u64>(words)), ...);
  emulator::arrive(warp.barrier, 32, [&] { work(warp.in, warp.out); });
  return warp.out[lane];
}

inline void __syncwarp() { collective([](auto&, auto&) {}, 0); }

template <class T> T __shfl_sync(u32, T x, int from) {
  auto work = [](auto& in, auto& out) { for (int l = 0; l < 32; ++l) out[l][0] = in[in[l][1] & 31][0]; };
  return reinterpret<T>(*collective(work, x, from));
}

template <class T> T __shfl_xor_sync(u32 mask, T x, int bits) { return __shfl_sync(mask, x, thread_id() % 32 ^ bits); }

template <class Join> u32 reduce_lanes(u32 x, Join join) {
  auto work = [&](auto& in, auto& out) {
    u32 all = 0;
    for (int l = 0; l < 32; ++l) all = join(all, u32(in[l][0]));
    for (int l = 0; l < 32; ++l) out[l][0] = all;
  };
  return *collective(work, x);
}

inline u32 __ballot_sync(u32, bool x) { return reduce_lanes(u32(x) << thread_id() % 32, std::bit_or<u32>()); }
inline bool __any_sync(u32 mask, bool x) { return __ballot_sync(mask, x); }
inline bool __all_sync(u32 mask, bool x) { return !__any_sync(mask, !x); }
inline u32 __reduce_max_sync(u32, u32 x) { return reduce_lanes(x, [](u32 a, u32 b) { return max(a, b); }); }
inline u32 __reduce_and_sync(u32, u32 x) { return reduce_lanes(x, [](u32 a, u32 b) { return a & b; }); }

inline u32 transpose_block(u32 word) {
  auto work = [](auto& in, auto& out) {
    auto at = [&](int row, int column) { return in[4 * row + column / 2][0] >> 16 * (column % 2) & 0xffff; };
    for (int l = 0; l < 32; ++l) out[l][0] = at(l % 4 * 2, l / 4) | at(l % 4 * 2 + 1, l / 4) << 16;
  };
  return *collective(work, word);
}

template <bool TRANSPOSE> void load_blocks(u32& a, u32& b, u32& c, u32& d, const void* row) {
  auto work = [](auto& in, auto& out) {
    for (int block = 0; block < 4; ++block) {
      auto at = [&](int r, int k) {
        u32 half = 0;
        memcpy(&half, reinterpret_cast<const char*>(in[8 * block + (TRANSPOSE ? k : r)][0]) + 2 * (TRANSPOSE ? r : k), 2);
        return half;
      };
      for (int l = 0; l < 32; ++l) out[l][block] = at(l / 4, l % 4 * 2) | at(l / 4, l % 4 * 2 + 1) << 16;
    }
  };
  const u64* got = collective(work, aligned(static_cast<const char*>(row), 16));
  a = got[0], b = got[1], c = got[2], d = got[3];
}

inline void mma(float& c0, float& c1, float& c2, float& c3, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  auto work = [](auto& in, auto& out) {
    double a[16][16], b[16][8];
    for (int l = 0; l < 32; ++l) {
      const int g = l / 4, k = l % 4 * 2;
      for (int i = 0; i < 4; ++i) {
        float2 x = unpack_halves(in[l][4 + i]);
        a[g + i % 2 * 8][k + i / 2 * 8] = x.x, a[g + i % 2 * 8][k + i / 2 * 8 + 1] = x.y;
      }
      for (int i = 0; i < 2; ++i) {
        float2 x = unpack_halves(in[l][8 + i]);
        b[k + 8 * i][g] = x.x, b[k + 8 * i + 1][g] = x.y;
      }
    }
    for (int row = 0; row < 16; ++row) {
      double sum[8] = {};
      for (int k = 0; k < 16; ++k)
        for (int column = 0; column < 8; ++column) sum[column] += a[row][k] * b[k][column];
      for (int column = 0; column < 8; ++column) {
        const int l = row % 8 * 4 + column / 2, i = row / 8 * 2 + column % 2;
        const u64 bits = reinterpret<u64>(sum[column] + reinterpret<float>(in[l][i]));
        out[l][i] = reinterpret<u64>(float(reinterpret<double>(bits >> 29 << 29)));  // truncated
      }
    }
  };
  const u64* got = collective(work, c0, c1, c2, c3, a0, a1, a2, a3, b0, b1);
  c0 = reinterpret<float>(got[0]), c1 = reinterpret<float>(got[1]);
  c2 = reinterpret<float>(got[2]), c3 = reinterpret<float>(got[3]);
}
