// Barriers, bulk copies to shared memory that report to them, and where that memory begins.
#pragma once
#include "ptx.cuh"

#ifndef BULK
#define BULK (__CUDA_ARCH__ >= 900)  // whether there is a copy engine; without one, a warp makes the copies
#endif

// From sm_90 on, the address of shared memory holds the thread block's rank in its cluster. Reading that is slow, and
// keeping it takes a register. With no cluster the address is a constant, which a kernel must check as it begins.
constexpr u32 SHARED_START = __CUDA_ARCH__ >= 900 ? 1024 : 0;
template <class T> DEVICE T& fixed_shared_memory() {
  return SHARED_START ? *static_cast<T*>(__cvta_shared_to_generic(SHARED_START)) : shared_memory<T>();
}

DEVICE void check_shared_start() {
  if (SHARED_START && shared_address(&shared_memory<char>()) != SHARED_START) __trap();
}

// A named barrier, from 1 to 15, for a number of warps. Those that only `pass` it do not wait.
DEVICE void meet_at(int barrier, int warps) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(32 * warps) : "memory");
}

DEVICE void pass_at(int barrier, int warps) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(32 * warps) : "memory");
}

// An mbarrier. A round ends when all its warps have arrived, and their copies have landed.
// Nobody may fall two rounds behind.
struct Signal {
  u64 state;

  DEVICE void expect(int warps) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(warps) : "memory");
  }

  DEVICE void arrive() {
    __syncwarp();
    asm volatile("{.reg .pred p; .reg .b64 state; setp.eq.u32 p, %1, 0; @p mbarrier.arrive.shared.b64 state, [%0];}"
                 ::"r"(shared_address(this)), "r"(lane_id()) : "memory");
  }

  // Only the lowest bit of `round` counts. The round before the first has always ended.
  DEVICE bool has_ended(u32 round) {
    u32 ended;
    asm volatile("{.reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                 : "=r"(ended) : "r"(shared_address(this)), "r"(round & 1) : "memory");
    return ended;
  }

  DEVICE void await(u32 round) {
#if BULK
    asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra.uni again;}"
                 ::"r"(shared_address(this)), "r"(round & 1) : "memory");
#else
    while (!has_ended(round)) {}
#endif
  }

  // A warp starts a copy to shared memory. It then calls `arrive_after` with the bytes of all its copies.
  DEVICE void fetch(void* to, const void* from, int bytes) {
#if BULK
    asm volatile("{.reg .pred p; elect.sync _|p, -1;"
                 "@p cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];}"
                 ::"r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(this)) : "memory");
#else
    for (int at = 16 * lane_id(); at < bytes; at += 512) copy_async((char*)to + at, (const char*)from + at);
#endif
  }

  DEVICE void arrive_after(int bytes) {
#if BULK
    asm volatile("{.reg .pred p; elect.sync _|p, -1; @p mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;}"
                 ::"r"(shared_address(this)), "r"(bytes) : "memory");
#else
    asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(shared_address(this)) : "memory");
    arrive();
#endif
  }
};

// Between an acquiring load and a `fetch` of what it announced.
DEVICE void order_fetches() {
#if BULK
  asm volatile("fence.proxy.async.global;" ::: "memory");
#endif
}

// Between a thread's loads from shared memory and the signal that lets a `fetch` overwrite it. The signal alone does
// not order them: on an H100 the copy can overtake a load that waits behind stores.
DEVICE void order_loads() {
#if BULK
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// Lane 0 raises a counter, once all that the warp has written or waited for can be seen.
DEVICE void raise_counter(u32* p, u32 count) {
  __syncwarp();
  if (lane_id() == 0) asm volatile("red.release.gpu.global.max.u32 [%0], %1;" ::"l"(p), "r"(count) : "memory");
}

// Has `x` worked out by here. The optimiser would put a sum off until it is used, and keep all its terms.
DEVICE void settle(float& x) { asm volatile("" : "+f"(x)); }
