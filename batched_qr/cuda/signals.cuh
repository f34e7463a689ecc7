// Named barriers, bulk copies to shared memory, and where that memory begins.
#pragma once
#include "ptx.cuh"

#ifndef BULK
#define BULK (__CUDA_ARCH__ >= 900)  // whether there is a copy engine; `Signal` needs it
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
struct Signal {
  u64 state;

  DEVICE void expect(int warps) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(warps) : "memory");
  }

  // Only the lowest bit of `round` counts.
  DEVICE void await(u32 round) {
    asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra.uni again;}"
                 ::"r"(shared_address(this)), "r"(round & 1) : "memory");
  }

  // A warp starts a copy to shared memory. It then calls `arrive_after` with the bytes of all its copies.
  DEVICE void fetch(void* to, const void* from, int bytes) {
    asm volatile("{.reg .pred p; elect.sync _|p, -1;"
                 "@p cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];}"
                 ::"r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(this)) : "memory");
  }

  DEVICE void arrive_after(int bytes) {
    asm volatile("{.reg .pred p; elect.sync _|p, -1; @p mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;}"
                 ::"r"(shared_address(this)), "r"(bytes) : "memory");
  }
};

// Between an acquiring load and a `fetch` of what it announced.
DEVICE void order_fetches() { asm volatile("fence.proxy.async.global;" ::: "memory"); }
