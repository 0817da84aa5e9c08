// The kernels of Sort, with the same definitions before them as those in opaque_sources.h.
#pragma once

namespace keel::core::cuda {

// An unsigned key, of which the least is first. Needs `kDescending`.
inline constexpr const char* kKeySource = R"cuda(
INLINE u32 key_of(float x) {
  const u32 bits = __float_as_uint(x == 0 ? 0 : x);
  return x != x ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31;
}
INLINE u64 key_of(double x) {
  const u64 bits = __double_as_longlong(x == 0 ? 0 : x);
  return x != x ? ~0ull : bits >> 63 ? ~bits : bits | 1ull << 63;
}
INLINE u32 key_of(int x) { return x ^ 1u << 31; }
INLINE u32 key_of(u32 x) { return x; }
INLINE u64 key_of(i64 x) { return x ^ 1ull << 63; }
INLINE u64 key_of(u64 x) { return x; }
typedef decltype(key_of(load(T()))) Key;
INLINE Key key_at(const T* x) { return kDescending ? ~key_of(load(*x)) : key_of(load(*x)); }
)cuda";

constexpr int kSortThreads = 1024;
constexpr int kSortTile = 2 * kSortThreads;

// A merge sort that drops all but the first `keep` of each run. With no `from`, it makes `runs`
// runs a row, each from `length` elements; otherwise it merges runs of `length` in pairs. With no
// `to`, the result is the output. Short runs are filled up with entries that sort last.
inline constexpr const char* kSortSource = R"cuda(
struct alignas(2 * sizeof(Key)) Entry { u32 index; Key key; };
INLINE bool before(Entry a, Entry b) { return a.key != b.key ? a.key < b.key : a.index < b.index; }

KERNEL(1024)(const T* in, i64* out, const Entry* from, Entry* to, i64 rows, i64 n, i64 runs,
             i64 length, i64 keep) {
  await_earlier();
  const Entry last{~0u, ~(Key)0};
  const auto emit = [&](i64 run, i64 rank, Entry entry) {
    if (rank >= keep) return;
    if (to) to[run * keep + rank] = entry;
    else out[run * keep + rank] = entry.index;
  };
  if (from) {
    const i64 pairs = (runs + 1) / 2;
    for (i64 i = blockIdx.x * 1024ll + threadIdx.x; i < rows * pairs * 2 * length;
         i += gridDim.x * 1024ll) {
      const i64 at = i % length, second = i / length % 2, pair = i / length / 2;
      const Entry* first = from + (pair / pairs * runs + pair % pairs * 2) * length;
      const bool alone = pair % pairs * 2 + 1 == runs;
      const Entry own = alone && second ? last : first[second * length + at];
      const Entry* other = first + (1 - second) * length;
      i64 low = 0;
      for (i64 high = alone && !second ? 0 : length; low < high;) {
        const i64 middle = (low + high) / 2;
        if (second ? !before(own, other[middle]) : before(other[middle], own)) low = middle + 1;
        else high = middle;
      }
      emit(pair, at + low, own);
    }
    return;
  }
  __shared__ Entry tile[2048];
  const int span = length;
  for (i64 base = blockIdx.x * 2048ll; base < rows * runs * span; base += gridDim.x * 2048ll) {
    for (int i = threadIdx.x; i < 2048; i += 1024) {
      const i64 row = (base + i) / (runs * span), at = (base + i) % (runs * span);
      tile[i] = last;
      if (row >= rows || at >= n) continue;
      tile[i] = {(u32)at, key_at(in + row * n + at)};
    }
    __syncthreads();
    for (int size = 2; size <= span; size *= 2)
      for (int step = size / 2; step > 0; step /= 2) {
        const int a = 2 * threadIdx.x - (threadIdx.x & (step - 1));
        const int b = 2 * step == size ? a ^ (size - 1) : a + step;
        const Entry x = tile[a], y = tile[b];
        if (before(y, x)) tile[a] = y, tile[b] = x;
        __syncthreads();
      }
    for (int i = threadIdx.x; i < 2048 && base + i < rows * runs * span; i += 1024)
      emit((base + i) / span, i % span, tile[i]);
    __syncthreads();
  }
}
)cuda";

constexpr int kMostRanked = 6000;
constexpr int kDigitBits = 11;

// Finds the first `keep` of a row with 32-bit keys, without sorting the rest. An entry is a key and
// then its index, so no two are equal. Phase 0 clears the counts. Each of `digits` phases counts
// the next 11 bits of the entries that begin as the last wanted one does, until at most `enough`
// are left in the running. The next phase gathers those, and the last counts for each how many come
// before it. With no digits that is the only phase, and takes the row itself.
inline constexpr const char* kSelectSource = R"cuda(
KERNEL(1024)(const T* in, i64* out, u32* all_counts, u64* all_chosen, i64 rows, u32 n, u32 keep,
             u32 enough, u32 parts, int index_shift, int digits, int phase) {
  await_earlier();
  __shared__ u64 entries[6000];
  __shared__ u32 warp_totals[32], found[3];
  u32* bins = (u32*)entries;
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  for (i64 item = blockIdx.x; item < rows * parts; item += gridDim.x) {
    const i64 row = item / parts;
    const u32 part = item % parts;
    u32* counts = all_counts + row * (digits * 2048 + 2);
    u32* chosen_count = counts + digits * 2048;
    u64* chosen = all_chosen + row * enough;
    const auto entry_at = [&](u32 i) { return (u64)key_at(in + row * n + i) << 32 | i << index_shift; };
    __syncthreads();
    if (phase == 0) {
      for (int i = threadIdx.x; i <= digits * 2048; i += 1024) counts[i] = 0;
    } else if (phase == digits + 2) {
      const u32 count = digits ? *chosen_count : n;
      if (part * 32 >= count) continue;
      for (u32 i = threadIdx.x; i < count; i += 1024) entries[i] = digits ? chosen[i] : entry_at(i);
      __syncthreads();
      for (u32 own = part * 32 + warp; own < count; own += parts * 32) {
        const u64 entry = entries[own];
        u32 rank = 0;
        for (u32 i = lane; i < count; i += 32) rank += entries[i] < entry;
        for (int step = 1; step < 32; step *= 2) rank += __shfl_xor_sync(~0u, rank, step);
        if (lane == 0 && rank < keep) out[row * keep + rank] = (u32)entry >> index_shift;
      }
    } else {
      // The entries in the running are those up to `last`, and `sure` of them are below `first`.
      u64 first = 0, last = ~0ull;
      u32 sure = 0, running = n;
      for (int digit = 0; digit + 1 < phase && running > enough; ++digit) {
        const uint2 pair = ((const uint2*)counts)[digit * 1024 + threadIdx.x];
        u32 end = pair.x + pair.y;
        for (int step = 1; step < 32; step *= 2) {
          const u32 before = __shfl_up_sync(~0u, end, step);
          if (lane >= step) end += before;
        }
        if (lane == 31) warp_totals[warp] = end;
        __syncthreads();
        for (u32 i = 0; i < warp; ++i) end += warp_totals[i];
        end += sure;
        const u32 middle = end - pair.y, begin = middle - pair.x;
        if (begin < keep && keep <= end) {
          const bool second = middle < keep;
          found[0] = 2 * threadIdx.x + second;
          found[1] = second ? middle : begin;
          found[2] = second ? end : middle;
        }
        __syncthreads();
        const int shift = greatest(53 - 11 * digit, 0);
        first |= (u64)found[0] << shift;
        last = first | (1ull << shift) - 1;
        sure = found[1], running = found[2];
      }
      const bool gathers = phase > digits;
      if (!gathers && running <= enough) continue;
      bins[threadIdx.x] = bins[threadIdx.x + 1024] = 0;
      __syncthreads();
      // Many entries are alike, so a thread counts a streak before it adds it.
      const int shift = greatest(64 - 11 * phase, 0);
      u32 bin = 0, streak = 0;
      for (u32 start = part * 4096 + threadIdx.x; start < n; start += parts * 4096) {
        u64 four[4];
#pragma unroll
        for (u32 i = 0; i < 4; ++i) four[i] = entry_at(least(start + i * 1024, n - 1));
#pragma unroll
        for (u32 i = 0; i < 4; ++i) {
          if (start + i * 1024 >= n || four[i] > last) continue;
          if (gathers) chosen[atomicAdd(chosen_count, 1)] = four[i];
          if (gathers || four[i] < first) continue;
          const u32 next = four[i] >> shift & 2047;
          if (next != bin && streak) atomicAdd(bins + bin, streak), streak = 0;
          bin = next, ++streak;
        }
      }
      if (gathers) continue;
      const bool as_one = __ballot_sync(~0u, bin != __shfl_sync(~0u, bin, 0)) == 0;
      for (int step = 1; as_one && step < 32; step *= 2) streak += __shfl_xor_sync(~0u, streak, step);
      if (streak && (!as_one || lane == 0)) atomicAdd(bins + bin, streak);
      __syncthreads();
      for (int i = threadIdx.x; i < 2048; i += 1024)
        if (bins[i]) atomicAdd(counts + (phase - 1) * 2048 + i, bins[i]);
    }
  }
}
)cuda";

}  // namespace keel::core::cuda
