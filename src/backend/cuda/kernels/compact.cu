// Stream compaction: the positions of the true flags, in order. A block takes one tile, in chunks
// of 16 flags for each thread. With several tiles, a first pass counts the true flags of each, and
// the second starts each tile's positions after those of the tiles before it.
#include "backend/cuda/kernels/opaque.cuh"

namespace keel::kernels {

// The sum of `x` over the threads before this one. `total` gains the sum over the whole block.
INLINE i64 block_exclusive_sum(i64 x, i64& total) {
  __shared__ i64 warp_totals[kCompactThreads / 32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const auto warp_scan = [&](i64 sum) {
    for (int step = 1; step < 32; step *= 2) {
      const i64 before = __shfl_up_sync(~0u, sum, step);
      if (lane >= step) sum += before;
    }
    return sum;
  };
  const i64 in_warp = warp_scan(x);
  if (lane == 31) warp_totals[warp] = in_warp;
  __syncthreads();
  const i64 own_total = warp_totals[lane], up_to_warp = warp_scan(own_total);
  __syncthreads();
  total += __shfl_sync(~0u, up_to_warp, 31);
  return __shfl_sync(~0u, up_to_warp - own_total, warp) + in_warp - x;
}

// Flags are always bytes, so this reads nothing of its Config.
template <class Config>
__global__ void __launch_bounds__(kCompactThreads) compact(const CompactParams p) {
  i64* out = (i64*)p.out;
  i64* tile_counts = (i64*)p.tile_counts;
  wait_for_prior_kernels();
  if (has_failed(p.status)) return;
  const i64 length = value_of(p.length), most = value_of(p.out_length) - 1;
  const i64 chunks = (length + kCompactChunk - 1) / kCompactChunk;
  const i64 tile_length = (chunks + p.tiles - 1) / p.tiles * kCompactChunk;
  for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x) {
    i64 count = 0;
    if (p.has_tile_counts && tile > 0)
      block_exclusive_sum(threadIdx.x < tile ? tile_counts[threadIdx.x] : 0, count);
    const i64 end = least(length, (tile + 1) * tile_length);
    for (i64 chunk = tile * tile_length; chunk < end; chunk += kCompactChunk) {
      const i64 first = chunk + 16 * threadIdx.x;
      // Every buffer ends on a multiple of 16 bytes, so the last word may be read whole.
      const uint4 word = first < end ? ((const uint4*)p.flags)[first / 16] : uint4{};
      const u32 quarters[4] = {word.x, word.y, word.z, word.w};
      u32 bits = 0;
#pragma unroll
      for (int i = 0; i < 16; ++i)
        bits |= (u32)(first + i < end && (quarters[i / 4] >> i % 4 * 8 & 0xff) != 0) << i;
      i64 at = count;
      at += block_exclusive_sum(__popc(bits), count);
      for (; p.has_tile_counts && bits && at < most; bits &= bits - 1)
        out[++at] = first + __ffs(bits) - 1;
    }
    if (threadIdx.x != 0) continue;
    if (!p.has_tile_counts) tile_counts[tile] = count;
    if (p.has_tile_counts && tile == p.tiles - 1) out[0] = least(count, most);
  }
}

}  // namespace keel::kernels
