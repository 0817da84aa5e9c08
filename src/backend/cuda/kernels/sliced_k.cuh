// Sliced-K: a block has kWarpsK groups of warps, and each multiplies the whole tile over its own
// slices of every k-step. A small tile then has enough warps to hide latency, and each warp still
// has a part that is large enough not to be bound by shared memory.
#pragma once

#include "backend/cuda/kernels/memory.cuh"

namespace keel::kernels {

// A thread has 2 * kM rows of sums, laid out as in warp_math.cuh. They are dealt out among the
// groups, kOwnRows to each, so that the groups also share the epilogue. The last may get none.
template <int kWarpsK, int kM, int kN, int kGroupThreads>
struct SlicedK {
  static constexpr int kOwnRows = (2 * kM + kWarpsK - 1) / kWarpsK;
  static constexpr int kOwners = 2 * kM / kOwnRows;
  static_assert(kOwners * kOwnRows == 2 * kM && (kWarpsK == 1 || kN % 2 == 0));

  // Leaves the totals of the group's own rows in the thread's first kOwnRows, added in the order of
  // the groups. `memory` has room for kWarpsK - 1 tiles of sums. The whole block must call this.
  template <class Accumulator>
  static INLINE void reduce(Accumulator (&sums)[kM][kN][4], int group, u32 memory) {
    using Chunk = Vector<Accumulator, 4>;
    constexpr int kChunks = kOwnRows * kN / 2;  // Of a group's own rows.
    const auto sum = [&](int owner, int chunk, int i) -> Accumulator& {
      const int row = owner * kOwnRows + chunk / (kN / 2);
      return sums[row / 2][chunk % (kN / 2) * 2 + i / 2][row % 2 * 2 + i % 2];
    };
    const auto address_of = [&](int owner, int sender, int chunk) {
      const u32 slot = owner * (kWarpsK - 1) + sender - (sender > owner);
      return memory +
             ((slot * kChunks + chunk) * kGroupThreads + threadIdx.x % kGroupThreads) * kChunkBytes;
    };

    __syncthreads();
    Chunk own[kChunks];
#pragma unroll
    for (int owner = 0; owner < kOwners; ++owner)
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        const Chunk part{{sum(owner, chunk, 0), sum(owner, chunk, 1), sum(owner, chunk, 2),
                          sum(owner, chunk, 3)}};
        if (owner == 0 || owner == group) own[chunk].word = part.word;
        if (owner != group) store_shared(address_of(owner, group, chunk), part.word);
      }
    __syncthreads();
    if (group >= kOwners) return;
#pragma unroll
    for (int sender = 0; sender < kWarpsK; ++sender)
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        Chunk part;
        part.word = own[chunk].word;
        if (sender != group) load_shared(part.word, address_of(group, sender, chunk));
#pragma unroll
        for (int i = 0; i < 4; ++i)
          sum(0, chunk, i) = sender == 0 ? part.at[i] : sum(0, chunk, i) + part.at[i];
      }
  }
};

}  // namespace keel::kernels
