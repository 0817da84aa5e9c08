// Moving data between global memory, shared memory and registers. Addresses in shared memory have
// 32 bits.
#pragma once

#include "backend/cuda/kernels/prelude.cuh"

namespace keel::kernels {

// The widest access that a thread can make.
constexpr int kChunkBytes = 16;

INLINE u32 shared_memory_start() {
  extern __shared__ __align__(128) u8 shared_memory[];
  return (u32)__cvta_generic_to_shared(shared_memory);
}

// Hides how a value was computed, so that the compiler does not compute it again inside a loop.
template <class T>
INLINE void keep_in_register(T& x) {
  if constexpr (sizeof(T) == 8)
    asm("" : "+l"(x));
  else
    asm("" : "+r"(x));
}

// The same for a pointer to global memory. NVRTC fails on one to a struct.
template <class T>
INLINE void keep_in_register(const T*& pointer) {
  auto* bytes = (const u8*)pointer;
  asm("" : "+l"(bytes));
  __builtin_assume(__isGlobal(bytes));
  pointer = (const T*)bytes;
}

INLINE void load_shared(u32& x, u32 address) {
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(x) : "r"(address));
}
INLINE void load_shared(uint2& x, u32 address) {
  asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(x.x), "=r"(x.y) : "r"(address));
}
INLINE uint4 load_shared_chunk(u32 address) {
  uint4 x;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
               : "r"(address));
  return x;
}
INLINE void load_shared(uint4& x, u32 address) { x = load_shared_chunk(address); }
INLINE void store_shared(u32 address, u32 x) {
  asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(x));
}
INLINE void store_shared(u32 address, uint2 x) {
  asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(address), "r"(x.x), "r"(x.y));
}
INLINE void store_shared(u32 address, uint4 x) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(x.x), "r"(x.y),
               "r"(x.z), "r"(x.w));
}
INLINE Vector<float, 4> load_shared_floats(u32 address) {
  Vector<float, 4> four;
  four.word = load_shared_chunk(address);
  return four;
}
INLINE void store_shared_floats(u32 address, float a, float b, float c, float d) {
  store_shared(address, Vector<float, 4>{{a, b, c, d}}.word);
}

// cp.async, from Ampere on: copies 4, 8 or 16 bytes to shared memory without passing through
// registers, or writes zeros if `valid` is false. Only whole chunks can bypass the L1 cache.
template <int kBytes, bool kKeepsInL1 = false>
INLINE void copy_async(u32 to, const void* from, bool valid) {
// A predicate takes two instructions fewer than a size, but NVRTC knows it only from CUDA 11.5 on.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1105
#define COPY_ASYNC(cache)                                              \
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %3, 0; cp.async." cache \
               ".shared.global [%0], [%1], %2, p; }" ::"r"(to),        \
               "l"(from), "n"(kBytes), "r"((u32)valid))
#else
#define COPY_ASYNC(cache)                                                                   \
  asm volatile("cp.async." cache ".shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), \
               "n"(kBytes), "r"(valid ? kBytes : 0))
#endif
  if constexpr (kBytes == kChunkBytes && !kKeepsInL1)
    COPY_ASYNC("cg");
  else
    COPY_ASYNC("ca");
}
INLINE void commit_async_copies() {
#if KEEL_ARCH >= 800
  asm volatile("cp.async.commit_group;");
#endif
}
// Waits for all but the thread's latest kPending groups of copies.
template <int kPending>
INLINE void await_copies() {
#if KEEL_ARCH >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}
template <int kPending>
INLINE void await_copies_of_block() {
  await_copies<kPending>();
  __syncthreads();
}

INLINE void prefetch_to_l2(const void* line) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
}

// Stages one 16-byte chunk of shared memory in registers. It is read from global memory in kPieces
// loads of kAccess consecutive elements. If Shared is float, narrower floats are widened to it.
template <class Stored, class Shared, int kAccess>
struct StagedChunk {
  static constexpr int kElements = kChunkBytes / sizeof(Shared);
  static constexpr int kPieces = kElements / kAccess;
  static constexpr int kPieceBytes = kAccess * sizeof(Stored);
  static constexpr bool kWidens = sizeof(Stored) != sizeof(Shared);
  // Whether cp.async can do the copy instead, with no staging in registers.
  static constexpr bool kCanBeAsync = KEEL_ARCH >= 800 && !kWidens && kPieceBytes >= 4;

  INLINE void load(int piece, const Stored* from, bool valid) {
    pieces[piece] = load_vector<kAccess>(from, valid);
  }
  INLINE void store(u32 address) const {
    Vector<Shared, kElements> chunk;
    if constexpr (kPieces == 1 && !kWidens) {
      chunk.word = pieces[0].word;
    } else {
#pragma unroll
      for (int i = 0; i < kElements; ++i) {
        if constexpr (kWidens)
          chunk.at[i] = widen(pieces[i / kAccess].at[i % kAccess]);
        else
          chunk.at[i] = pieces[i / kAccess].at[i % kAccess];
      }
    }
    store_shared(address, chunk.word);
  }

  Vector<Stored, kAccess> pieces[kPieces];
};

// Predicated stores. With an `if`, the compiler would move the loads that feed the value into the
// branch, and they would no longer overlap with the loads for other stores.
INLINE void store_if(bool condition, void* to, u8 x) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.b8 [%1], %2; }" ::"r"((u32)condition),
      "l"(to), "h"((u16)x));
}
INLINE void store_if(bool condition, void* to, u16 x) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.b16 [%1], %2; }" ::"r"((u32)condition),
      "l"(to), "h"(x));
}
INLINE void store_if(bool condition, void* to, u32 x) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.b32 [%1], %2; }" ::"r"((u32)condition),
      "l"(to), "r"(x));
}
INLINE void store_if(bool condition, void* to, uint2 x) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v2.b32 [%1], {%2, %3}; }" ::"r"(
                   (u32)condition),
               "l"(to), "r"(x.x), "r"(x.y));
}
INLINE void store_if(bool condition, void* to, uint4 x) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(
          (u32)condition),
      "l"(to), "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w));
}
}  // namespace keel::kernels
