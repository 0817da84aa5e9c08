// Top-k by radix selection, for 32-bit keys: finds the first `keep` of each row, in order, without
// sorting the rest. An entry is a key followed by its index, so no two are equal.
//
//   phase 0            clears the histograms
//   phases 1..digits   each count the next 11 bits of the entries that share the k-th entry's
//                      prefix, until at most `most_finalists` can still be among the first k
//   phase digits + 1   gathers those finalists
//   phase digits + 2   ranks each finalist, by counting those that come before it
//
// A short row needs no digits. The last phase is then the only one, and ranks the whole row.
#include "backend/cuda/kernels/opaque.cuh"
#include "backend/cuda/kernels/sort_key.cuh"

namespace keel::kernels {

constexpr int kBins = 1 << kDigitBits;
static_assert(kBins == 2 * kSortThreads);

template <class Config>
__global__ void __launch_bounds__(kSortThreads) radix_select(const RadixSelectParams p) {
  const auto* in = (const typename Config::Element*)p.in;
  wait_for_prior_kernels();
  if (has_failed(p.status)) return;
  const i64 rows = value_of(p.rows);
  const u32 length = value_of(p.length), keep = value_of(p.keep);
  if (keep == 0) return;
  __shared__ u64 entries[kMostRanked];
  __shared__ u32 warp_totals[32], found[3];
  u32* bins = (u32*)entries;
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const u32 parts = p.blocks_per_row;
  for (i64 item = blockIdx.x; item < rows * parts; item += gridDim.x) {
    const i64 row = item / parts;
    const u32 part = item % parts;
    u32* histograms = (u32*)p.histograms + row * (p.digits * kBins + 2);
    u32* finalist_count = histograms + p.digits * kBins;
    u64* finalists = (u64*)p.finalists + row * p.most_finalists;
    const auto entry_at = [&](u32 i) {
      return (u64)key_at<Config>(in + row * length + i) << 32 | i << p.index_shift;
    };
    __syncthreads();
    if (p.phase == 0) {
      for (int i = threadIdx.x; i <= p.digits * kBins; i += kSortThreads) histograms[i] = 0;
    } else if (p.phase == p.digits + 2) {
      const u32 count = p.digits ? *finalist_count : length;
      if (part * 32 >= count) continue;
      for (u32 i = threadIdx.x; i < count; i += kSortThreads)
        entries[i] = p.digits ? finalists[i] : entry_at(i);
      __syncthreads();
      for (u32 own = part * 32 + warp; own < count; own += parts * 32) {
        const u64 entry = entries[own];
        u32 rank = 0;
        for (u32 i = lane; i < count; i += 32) rank += entries[i] < entry;
        for (int step = 1; step < 32; step *= 2) rank += __shfl_xor_sync(~0u, rank, step);
        if (lane == 0 && rank < keep)
          ((i64*)p.out)[row * keep + rank] = (u32)entry >> p.index_shift;
      }
    } else {
      // The earlier histograms place the k-th entry between `first` and `last`.
      u64 first = 0, last = ~0ull;
      u32 below_first = 0, up_to_last = length;
      for (int digit = 0; digit + 1 < p.phase && up_to_last > p.most_finalists; ++digit) {
        const uint2 pair = ((const uint2*)histograms)[digit * kSortThreads + threadIdx.x];
        u32 end = pair.x + pair.y;
        for (int step = 1; step < 32; step *= 2) {
          const u32 before = __shfl_up_sync(~0u, end, step);
          if (lane >= step) end += before;
        }
        if (lane == 31) warp_totals[warp] = end;
        __syncthreads();
        for (u32 i = 0; i < warp; ++i) end += warp_totals[i];
        end += below_first;
        const u32 middle = end - pair.y, begin = middle - pair.x;
        if (begin < keep && keep <= end) {
          const bool second = middle < keep;
          found[0] = 2 * threadIdx.x + second;
          found[1] = second ? middle : begin;
          found[2] = second ? end : middle;
        }
        __syncthreads();
        const int shift = greatest(64 - kDigitBits - kDigitBits * digit, 0);
        first |= (u64)found[0] << shift;
        last = first | (1ull << shift) - 1;
        below_first = found[1], up_to_last = found[2];
      }
      const bool gathers = p.phase > p.digits;
      if (!gathers && up_to_last <= p.most_finalists) continue;
      bins[threadIdx.x] = bins[threadIdx.x + kSortThreads] = 0;
      __syncthreads();
      // Many entries fall into the same bin, so a thread adds a streak of them with one atomic.
      const int shift = greatest(64 - kDigitBits * p.phase, 0);
      u32 bin = 0, streak = 0;
      for (u32 start = part * (4 * kSortThreads) + threadIdx.x; start < length;
           start += parts * (4 * kSortThreads)) {
        u64 four[4];
#pragma unroll
        for (u32 i = 0; i < 4; ++i) four[i] = entry_at(least(start + i * kSortThreads, length - 1));
#pragma unroll
        for (u32 i = 0; i < 4; ++i) {
          if (start + i * kSortThreads >= length || four[i] > last) continue;
          if (gathers) finalists[atomicAdd(finalist_count, 1)] = four[i];
          if (gathers || four[i] < first) continue;
          const u32 next = four[i] >> shift & (kBins - 1);
          if (next != bin && streak) atomicAdd(bins + bin, streak), streak = 0;
          bin = next, ++streak;
        }
      }
      if (gathers) continue;
      const bool warp_agrees = __ballot_sync(~0u, bin != __shfl_sync(~0u, bin, 0)) == 0;
      for (int step = 1; warp_agrees && step < 32; step *= 2)
        streak += __shfl_xor_sync(~0u, streak, step);
      if (streak && (!warp_agrees || lane == 0)) atomicAdd(bins + bin, streak);
      __syncthreads();
      for (int i = threadIdx.x; i < kBins; i += kSortThreads)
        if (bins[i]) atomicAdd(histograms + (p.phase - 1) * kBins + i, bins[i]);
    }
  }
}

}  // namespace keel::kernels
