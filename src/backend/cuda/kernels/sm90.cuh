// Wrappers for Hopper's instructions: mbarriers, the Tensor Memory Accelerator (TMA), warpgroup
// matrix multiplication (wgmma) and clusters. Addresses in shared memory have 32 bits.
#pragma once

#include "backend/cuda/kernels/memory.cuh"
#include "backend/cuda/kernels/sm90_params.h"

namespace keel::kernels {

// Aligned to 1,024 bytes, as the 128-byte swizzle needs. The host allows for what that skips.
INLINE u32 dynamic_shared_memory() { return shared_memory_start() + 1023 & ~1023u; }

// True for one thread of the warp, all of which must call it. TMA and mbarrier instructions take
// uniform registers. Under any other condition, the compiler puts each in a loop over the lanes.
INLINE bool elect_one() {
  u32 is_elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(is_elected));
  return is_elected;
}

INLINE void mbarrier_init(u32 barrier, u32 count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(count) : "memory");
}
INLINE void publish_mbarriers(bool has_cluster = false) {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  if (has_cluster) asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
  __syncthreads();
}
// After this, the cluster's other blocks have published their mbarriers, and may be written to.
INLINE void await_cluster() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }
// The same place in the shared memory of the cluster's block `rank`.
INLINE u32 address_in_block(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
// The whole warp calls this, and counts as one arrival.
INLINE void mbarrier_arrive(u32 barrier) {
  asm volatile(
      "{ .reg .pred p; setp.eq.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(
          barrier),
      "r"(threadIdx.x % 32)
      : "memory");
}
INLINE void mbarrier_expect(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}
// Waits for the end of the phase with this parity. On a new barrier, parity 1 passes at once.
INLINE void mbarrier_wait(u32 barrier, u32 parity) {
  asm volatile(
      "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
      "@!p bra again; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// A circular buffer of stages in shared memory, which one producer thread fills by TMA and consumer
// warps read. Each stage has a "full" and an "empty" mbarrier. Every thread keeps its own position.
struct Pipeline {
  u32 barriers, memory, stage_bytes;
  int stages, stage = 0;
  u32 phase = 0;  // Flips each time the position wraps around.

  // One thread of each of the block's warps calls this.
  INLINE void init(u32 consumer_warps, int warp) const {
#pragma unroll 1
    for (int i = warp; i < stages; i += blockDim.x / 32) {
      mbarrier_init(barriers + 16 * i, 1);
      mbarrier_init(barriers + 16 * i + 8, consumer_warps);
    }
  }
  INLINE u32 full() const { return barriers + 16 * stage; }
  INLINE u32 empty() const { return full() + 8; }
  INLINE u32 data() const { return memory + stage * stage_bytes; }
  // Waits until the stage is empty. It will be full when `bytes` have arrived.
  INLINE void producer_acquire(u32 bytes) const {
    mbarrier_wait(empty(), phase ^ 1);
    mbarrier_expect(full(), bytes);
  }
  INLINE void consumer_wait() const { mbarrier_wait(full(), phase); }
  INLINE void advance() {
    if (++stage == stages) stage = 0, phase ^= 1;
  }
  INLINE void skip(int count) {
#pragma unroll 1
    for (stage += count; stage >= stages; stage -= stages) phase ^= 1;
  }
};

// The TMA is slow to fill in the rows beyond a tensor's end. So a last tile that would overhang
// moves back, and repeats some of the one before.
INLINE int start_within(int start, int tile, int size) {
  return greatest(least(start, size - tile), 0);
}

INLINE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}
// A TMA load signals `barrier` as its bytes arrive. What lies outside the tensor is read as zeros.
INLINE void tma_load_4d(u32 to, const TensorMap& map, u32 barrier, int a, int b, int c, int d) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(a), "r"(b), "r"(c), "r"(d)
      : "memory");
}
// The second and fourth coordinates are 0.
INLINE void tma_load_5d(u32 to, const TensorMap& map, u32 barrier, int first, int third, int last) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %6, %4, %6, %5}], [%2];" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(first), "r"(third), "r"(last), "r"(0)
      : "memory");
}
// Loads the filter tap at offset (tap_x, tap_y) of consecutive windows, from the one at (x, y) on.
INLINE void tma_load_im2col(u32 to, const TensorMap& map, u32 barrier, int channel, int x, int y,
                            int image, u16 tap_x, u16 tap_y) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(tap_x), "h"(tap_y)
      : "memory");
}

// Lets the TMA read what the warp has written to shared memory. The whole warp calls this.
INLINE void publish_to_tma() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncwarp();
}
// What lies outside the tensor is not stored.
INLINE void tma_store_4d(const TensorMap& map, u32 from, int a, int b, int c, int d) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5}], [%1];" ::"l"(
          &map),
      "r"(from), "r"(a), "r"(b), "r"(c), "r"(d)
      : "memory");
}
// Waits until the thread's TMA stores no longer need their shared memory.
INLINE void await_tma_store_reads() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// Describes a wgmma operand in shared memory: swizzled rows of `width` bytes, in groups of eight
// that are `pitch` bytes apart. The swizzle depends only on the address, so any row may be the
// first.
INLINE u64 wgmma_descriptor(u32 address, u32 width, u32 pitch) {
  const u64 swizzle = width == 128 ? 1 : width == 64 ? 2 : 3;
  return (address & 0x3ffff) >> 4 | 1 << 16 | (u64)(pitch >> 4) << 32 | swizzle << 62;
}
INLINE u64 offset_descriptor(u64 descriptor, u32 bytes, u32 times = 1) {
  return descriptor >> 32 << 32 | (u32)descriptor + (bytes >> 4) * times;
}
INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending>
INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}
// Keeps the compiler from moving a use of these registers across a wgmma_wait.
INLINE void fence_registers(float& x) { asm volatile("" : "+f"(x)::"memory"); }
INLINE void fence_registers(int& x) { asm volatile("" : "+r"(x)::"memory"); }
INLINE void fence_registers(u32& x) { asm volatile("" : "+r"(x)::"memory"); }
INLINE void fence_registers(i64& x) { asm volatile("" : "+l"(x)::"memory"); }
template <class T, int kCount>
INLINE void fence_registers(T (&all)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) fence_registers(all[i]);
}

// Waits for prior kernels. The compiler would compute these values where they are used, after the
// wait, when each instruction adds to the time of the whole run.
template <class... T>
INLINE void wait_once_computed(T&... values) {
  (fence_registers(values), ...);
  wait_for_prior_kernels();
}

// These set the registers per thread of a warpgroup, so that producers can give theirs to
// consumers.
template <int kCount>
INLINE void decrease_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount>
INLINE void increase_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// Stores to another block of the cluster, and signals an mbarrier there as a TMA load would. Both
// addresses are from address_in_block.
INLINE void send(u32 address, u32 barrier, uint2 x) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%2, %3}, [%1];" ::
          "r"(address),
      "r"(barrier), "r"(x.x), "r"(x.y)
      : "memory");
}
INLINE void send(u32 address, u32 barrier, uint4 x) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, "
      "[%1];" ::"r"(address),
      "r"(barrier), "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w)
      : "memory");
}

// Both arguments are multiples of 16.
INLINE void prefetch_to_l2(const void* start, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
}

}  // namespace keel::kernels
