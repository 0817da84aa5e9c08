#pragma once

namespace keel::core::cuda::hopper {

// Hopper's barriers, tensor copies and warpgroup products. Shared memory has 32-bit addresses.
inline constexpr const char* kPrelude = R"cuda(
struct alignas(64) TensorMap { u64 words[16]; };

// Aligned for the widest swizzle, which takes up to 1,024 bytes.
INLINE u32 shared_memory() {
  extern __shared__ u8 memory[];
  return (u32)__cvta_generic_to_shared(memory) + 1023 & ~1023u;
}

INLINE void barrier_init(u32 barrier, u32 count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(barrier), "r"(count) : "memory");
}
INLINE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
}
// By one thread of each warp.
INLINE void barrier_arrive(u32 barrier) {
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }"
               :: "r"(barrier), "r"(threadIdx.x % 32) : "memory");
}
INLINE void barrier_expect(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :: "r"(barrier), "r"(bytes) : "memory");
}
// For the end of the phase with this parity. The one before the first has parity 1.
INLINE void barrier_wait(u32 barrier, u32 parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
               "@!p bra again; }" :: "r"(barrier), "r"(parity) : "memory");
}

// Slots that one thread fills and some warps read, each with a barrier for either direction.
struct Ring {
  u32 barriers, memory, slot_bytes;
  int depth, slot = 0;
  u32 lap = 0;

  INLINE void init(u32 readers) const {
    for (int i = threadIdx.x; i < 2 * depth; i += blockDim.x)
      barrier_init(barriers + 8 * i, i % 2 ? readers : 1);
  }
  INLINE u32 full() const { return barriers + 16 * slot; }
  INLINE u32 empty() const { return full() + 8; }
  INLINE u32 data() const { return memory + slot * slot_bytes; }
  INLINE void claim(u32 bytes) const {
    barrier_wait(empty(), lap ^ 1);
    barrier_expect(full(), bytes);
  }
  INLINE void await() const { barrier_wait(full(), lap); }
  INLINE void advance() {
    if (++slot == depth) slot = 0, lap ^= 1;
  }
  INLINE void skip(int count) {
    slot += count;
    lap ^= slot / depth & 1;
    slot %= depth;
  }
};

INLINE void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" :: "l"(&map) : "memory");
}
// What lies outside the tensor is read as zeros.
INLINE void copy_box(u32 to, const TensorMap& map, u32 barrier, int a, int b, int c, int d) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4, %5, %6}], [%2];"
               :: "r"(to), "l"(&map), "r"(barrier), "r"(a), "r"(b), "r"(c), "r"(d) : "memory");
}
INLINE void copy_rows(u32 to, const TensorMap& map, u32 barrier, int first, int last) {
  asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %5, %5, %5, %4}], [%2];"
               :: "r"(to), "l"(&map), "r"(barrier), "r"(first), "r"(last), "r"(0) : "memory");
}
// One tap of each of the windows that follow the one at (x, y).
INLINE void copy_taps(u32 to, const TensorMap& map, u32 barrier, int channel, int x, int y,
                      int image, u16 right, u16 down) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
               :: "r"(to), "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(image),
                  "h"(right), "h"(down) : "memory");
}

// Swizzled rows of `width` bytes, in eights that are `pitch` apart. The swizzle goes by the address
// alone, so the first row may be any. Adding n moves the matrix by 16 n bytes.
INLINE u64 matrix_at(u32 address, u32 width, u32 pitch) {
  const u64 swizzle = width == 128 ? 1 : width == 64 ? 2 : 3;
  return (address & 0x3ffff) >> 4 | 1 << 16 | (u64)(pitch >> 4) << 32 | swizzle << 62;
}
INLINE u64 moved(u64 matrix, u32 bytes) {
  return matrix >> 32 << 32 | (u32)matrix + (bytes >> 4);
}
INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kLeft> INLINE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(kLeft) : "memory");
}
// Keeps the compiler from moving a use of registers across a wait for the products in them.
INLINE void pin(float& x) { asm volatile("" : "+f"(x) :: "memory"); }
INLINE void pin(int& x) { asm volatile("" : "+r"(x) :: "memory"); }
INLINE void pin(u32& x) { asm volatile("" : "+r"(x) :: "memory"); }
template <class T, int kCount> INLINE void pin(T (&all)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) pin(all[i]);
}

template <int kCount> INLINE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(kCount));
}
template <int kCount> INLINE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(kCount));
}

// Of all threads that have not ended.
INLINE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}
INLINE void share(u32 address, u32 a, u32 b) {
  asm volatile("st.shared.v2.b32 [%0], {%1, %2};" :: "r"(address), "r"(a), "r"(b) : "memory");
}
INLINE uint2 shared_by(u32 rank, u32 address) {
  uint2 pair;
  asm volatile("{ .reg .b32 a; mapa.shared::cluster.u32 a, %2, %3;"
               "ld.shared::cluster.v2.b32 {%0, %1}, [a]; }"
               : "=r"(pair.x), "=r"(pair.y) : "r"(address), "r"(rank) : "memory");
  return pair;
}

// With no branch, behind which the compiler would move the loads that the value needs.
INLINE void put_if(bool live, void* to, u16 x) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.b16 [%1], %2; }"
               :: "r"((u32)live), "l"(to), "h"(x));
}
INLINE void put_if(bool live, void* to, u32 x) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.b32 [%1], %2; }"
               :: "r"((u32)live), "l"(to), "r"(x));
}
INLINE void put_if(bool live, void* to, uint2 x) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v2.b32 [%1], {%2, %3}; }"
               :: "r"((u32)live), "l"(to), "r"(x.x), "r"(x.y));
}
INLINE void put_if(bool live, void* to, uint4 x) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }"
               :: "r"((u32)live), "l"(to), "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w));
}
INLINE void warm_cache(const void* line) { asm volatile("prefetch.global.L2 [%0];" :: "l"(line)); }
)cuda";

}  // namespace keel::core::cuda::hopper
