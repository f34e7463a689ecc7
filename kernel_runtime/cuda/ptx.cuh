// The instructions that CUDA C++ has no header-free name for. All compile from sm_80 on.
#pragma once

using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#define DEVICE __device__ __forceinline__
#define OUT_OF_LINE __device__ __noinline__  // both precisions share one copy, which spares the instruction cache
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

template <class T> DEVICE T& shared_memory() {
  extern __shared__ __align__(128) unsigned char bytes[];
  return *reinterpret_cast<T*>(bytes);
}

DEVICE int thread_id() {
  int id;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(id));
  return id;
}

// The lane's and the warp's numbers stay in registers that the optimiser cannot see into. Given threadIdx.x, it
// would read that anew, slowly, for each address, and it would not know that a branch on the warp's number keeps
// the warp together. A kernel, or a function that is OUT_OF_LINE, must begin with this.
DEVICE void hold_ids() {
  asm volatile(".reg .u32 held_lane, held_warp; mov.u32 held_lane, %laneid; mov.u32 held_warp, %tid.x;"
               "shr.u32 held_warp, held_warp, 5; shfl.sync.idx.b32 held_warp, held_warp, 0, 31, -1;"
               "shfl.sync.bfly.b32 held_lane, held_lane, 0, 31, -1;");
}

// Multiplies both by one. Addresses are then worked out anew, and not kept in scarce registers.
DEVICE void forget_addresses() {
  asm volatile("{.reg .u32 one; mov.u32 one, %nctaid.y;"
               "mul.lo.u32 held_lane, held_lane, one; mul.lo.u32 held_warp, held_warp, one;}");
}

// The same for any number. What follows from it is then not worked out ahead of a loop.
DEVICE void forget(int& x) { asm volatile("{.reg .u32 one; mov.u32 one, %nctaid.y; mul.lo.u32 %0, %0, one;}" : "+r"(x)); }

DEVICE int lane_id() {
  int id;
  asm volatile("mov.u32 %0, held_lane;" : "=r"(id));
  return id;
}

DEVICE int warp_id() {
  int id;
  asm volatile("mov.u32 %0, held_warp;" : "=r"(id));
  return id;
}

// Keeps the optimiser from taking the sum apart that gave this pointer.
template <class T> DEVICE T* settled(T* p) {
  asm("" : "+l"(p));
  return p;
}

DEVICE u32 shared_address(const void* p) { return u32(__cvta_generic_to_shared(p)); }

// Keeps an address in shared memory in a register. The assembler would work it out again for each use.
template <class T> DEVICE T* pinned(T* p) {
  u32 address = shared_address(p);
  asm volatile("shfl.sync.bfly.b32 %0, %0, 0, 31, -1;" : "+r"(address));
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

// Two floats, rounded to FP16, in one word: `a` is the low half.
DEVICE u32 pack_halves(float a, float b) {
  u32 word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(b), "f"(a));
  return word;
}

DEVICE float2 unpack_halves(u32 word) {
  float2 x;
  asm("{.reg .b16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
      : "=f"(x.x), "=f"(x.y) : "r"(word));
  return x;
}

// Both are good to about one unit in the last place, for normal numbers.
DEVICE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float reciprocal_root(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// C (16 x 8, FP32) += A (16 x 16, FP16) * B (16 x 8, FP16). The sum is truncated, not rounded.
DEVICE void mma(float& c0, float& c1, float& c2, float& c3, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// Four 8 x 8 blocks of halves. Lane l names row l % 8 of block l / 8.
template <bool TRANSPOSE> DEVICE void load_blocks(u32& a, u32& b, u32& c, u32& d, const void* row) {
  if (TRANSPOSE)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(shared_address(row)) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(shared_address(row)) : "memory");
}

DEVICE u32 transpose_block(u32 word) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
  return word;
}

// x -= a b, with no branch around it.
DEVICE void subtract_if(bool wanted, float& x, float a, float b) {
  asm("{.reg .pred p; setp.ne.u32 p, %3, 0; @p fma.rn.f32 %0, %1, %2, %0;}"
      : "+f"(x) : "f"(-a), "f"(b), "r"(u32(wanted)));
}

// so_far | (a ^ b), in one step that the optimiser cannot take apart.
DEVICE u32 add_difference(u32 so_far, u32 a, u32 b) {
  asm("lop3.b32 %0, %0, %1, %2, 0xf6;" : "+r"(so_far) : "r"(a), "r"(b));
  return so_far;
}

// A store with no branch around it, of data that will not be read again soon.
DEVICE void store_if(bool wanted, float4* p, float4 x) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %5, 0; @p st.global.cs.v4.f32 [%0], {%1, %2, %3, %4};}"
               ::"l"(p), "f"(x.x), "f"(x.y), "f"(x.z), "f"(x.w), "r"(u32(wanted)));
}

// The same for four floats that go to shared memory.
DEVICE void store_shared_if(bool wanted, float* p, const float* x) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %5, 0; @p st.shared.v4.f32 [%0], {%1, %2, %3, %4};}"
               ::"r"(shared_address(p)), "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]), "r"(u32(wanted)) : "memory");
}

// a or b, in one step that the optimiser cannot turn into a branch or an indexed load.
DEVICE float either(bool first, float a, float b) {
  asm("{.reg .pred p; setp.ne.u32 p, %2, 0; selp.f32 %0, %0, %1, p;}" : "+f"(a) : "f"(b), "r"(u32(first)));
  return a;
}

// 16 bytes from L2 to shared memory, in the background.
DEVICE void copy_async(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
}

// The same for a float, or for four that will not be read again. Unless they are `wanted`, zeros arrive.
DEVICE void copy_async_or_zero(float* to, const float* from, bool wanted) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
               ::"r"(shared_address(to)), "l"(from), "r"(wanted ? 4 : 0) : "memory");
}

// The `max` changes nothing. Without it ptxas 13.0 may fold a sum into the address, and then encodes the policy wrongly.
DEVICE void copy_async_or_zero(float4* to, const float* from, bool wanted) {
  asm volatile("{.reg .b64 policy; .reg .pred skip; .reg .u32 to; createpolicy.fractional.L2::evict_first.b64 policy;"
               "setp.eq.u32 skip, %2, 0; max.u32 to, %0, 16;"
               "cp.async.cg.shared.global.L2::cache_hint [to], [%1], 16, skip, policy;}"
               ::"r"(shared_address(to)), "l"(from), "r"(u32(wanted)) : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING> DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// A barrier for any four or eight warps.
template <int COUNT> DEVICE void sync_warps() {
  asm volatile("bar.sync %0, %1;" ::"n"(COUNT / 4), "n"(32 * COUNT) : "memory");
}

// Lets the next kernel start, and waits until the one ahead has ended and its writes show. A kernel that was
// launched to start early must neither load nor store before this.
DEVICE void await_kernel_ahead() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE void prefetch(const void* p) { asm volatile("prefetch.global.L2 [%0];" ::"l"(p)); }

// Lane 0 adds one and gets what was there. Nothing waits for that until it is used.
DEVICE u32 count_once(u32* p) {
  u32 word = 0;
  asm volatile("{.reg .pred p; setp.eq.u32 p, %2, 0; @p atom.relaxed.gpu.global.add.u32 %0, [%1], 1;}"
               : "+r"(word) : "l"(p + lane_id()), "r"(lane_id()) : "memory");
  return word;
}

DEVICE u32 load_acquire(const u32* p) {
  u32 word;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(p) : "memory");
  return word;
}

DEVICE void set_bits_release(u32* p, u32 word) {
  asm volatile("red.release.gpu.global.or.b32 [%0], %1;" ::"l"(p), "r"(word) : "memory");
}

DEVICE u32 load_relaxed(const u32* p) {
  u32 word;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(p) : "memory");
  return word;
}

DEVICE void store_relaxed(u32* p, u32 word) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(p), "r"(word) : "memory");
}

// All 16 bytes move as a whole.
DEVICE uint4 load_relaxed(const uint4* p) {
  uint4 x;
  asm volatile("{.reg .b128 x; .reg .b64 a, b; ld.relaxed.gpu.global.b128 x, [%4];"
               "mov.b128 {a, b}, x; mov.b64 {%0, %1}, a; mov.b64 {%2, %3}, b;}"
               : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w) : "l"(p) : "memory");
  return x;
}

DEVICE void store_relaxed(uint4* p, uint4 x) {
  asm volatile("{.reg .b128 x; .reg .b64 a, b; mov.b64 a, {%1, %2}; mov.b64 b, {%3, %4}; mov.b128 x, {a, b};"
               "st.relaxed.gpu.global.b128 [%0], x;}" ::"l"(p), "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w) : "memory");
}
