// A stable argsort of each row. The first pass makes sorted runs with a bitonic sort in shared
// memory, and each later pass merges them in pairs. Only the first `keep` of a run are written, so
// a top-k does less work. Short runs are padded with entries that sort last.
#include "backend/cuda/kernels/opaque.cuh"
#include "backend/cuda/kernels/sort_key.cuh"

namespace keel::kernels {

template <class Key>
struct alignas(2 * sizeof(Key)) SortEntry {
  u32 index;
  Key key;
};

template <class Key>
INLINE bool precedes(SortEntry<Key> a, SortEntry<Key> b) {
  return a.key != b.key ? a.key < b.key : a.index < b.index;
}

template <class Config>
__global__ void __launch_bounds__(kSortThreads) merge_sort(const MergeSortParams p) {
  const auto* in = (const typename Config::Element*)p.in;
  using Key = decltype(key_at<Config>(in));
  using Entry = SortEntry<Key>;
  wait_for_prior_kernels();
  if (has_failed(p.status)) return;
  const i64 rows = value_of(p.rows), row_length = value_of(p.length), wanted = value_of(p.keep);
  if (wanted == 0) return;
  // A row is read as `runs` of `run_length`, and `keep` of each new run are written. The passes are
  // launched for the longest that a row can be, so a shorter one is done before the last of them.
  i64 run_length = 1;
  while (run_length < least(row_length, (i64)kSortTile)) run_length *= 2;
  i64 runs = (row_length + run_length - 1) / run_length, keep = least(run_length, wanted);
  i64 new_runs = runs;
  for (int pass = 0; pass < p.pass; ++pass) {
    if (new_runs == 1) return;
    runs = new_runs, run_length = keep;
    new_runs = (runs + 1) / 2, keep = least(2 * run_length, wanted);
  }
  const void* from = p.pass == 0 ? nullptr : p.pass % 2 ? p.halves[0] : p.halves[1];
  void* to = new_runs == 1 ? nullptr : p.pass % 2 ? p.halves[1] : p.halves[0];
  const Entry padding{~0u, ~(Key)0};
  const auto emit = [&](i64 run, i64 rank, Entry entry) {
    if (rank >= keep) return;
    if (to)
      ((Entry*)to)[run * keep + rank] = entry;
    else
      ((i64*)p.out)[run * keep + rank] = entry.index;
  };

  if (from) {
    // Each thread finds its entry's rank in the other run of the pair by binary search.
    const i64 pairs = (runs + 1) / 2, length = run_length;
    for (i64 i = blockIdx.x * (i64)kSortThreads + threadIdx.x; i < rows * pairs * 2 * length;
         i += gridDim.x * (i64)kSortThreads) {
      const i64 at = i % length, second = i / length % 2, pair = i / length / 2;
      const Entry* first = (const Entry*)from + (pair / pairs * runs + pair % pairs * 2) * length;
      const bool is_unpaired = pair % pairs * 2 + 1 == runs;
      const Entry own = is_unpaired && second ? padding : first[second * length + at];
      const Entry* other = first + (1 - second) * length;
      i64 low = 0;
      for (i64 high = is_unpaired && !second ? 0 : length; low < high;) {
        const i64 middle = (low + high) / 2;
        if (second ? !precedes(own, other[middle]) : precedes(other[middle], own))
          low = middle + 1;
        else
          high = middle;
      }
      emit(pair, at + low, own);
    }
    return;
  }

  __shared__ Entry tile[kSortTile];
  const int span = run_length;
  for (i64 base = blockIdx.x * (i64)kSortTile; base < rows * runs * span;
       base += gridDim.x * (i64)kSortTile) {
    for (int i = threadIdx.x; i < kSortTile; i += kSortThreads) {
      const i64 row = (base + i) / (runs * span), at = (base + i) % (runs * span);
      tile[i] = padding;
      if (row >= rows || at >= row_length) continue;
      tile[i] = {(u32)at, key_at<Config>(in + row * row_length + at)};
    }
    __syncthreads();
    for (int size = 2; size <= span; size *= 2)
      for (int step = size / 2; step > 0; step /= 2) {
        const int a = 2 * threadIdx.x - (threadIdx.x & (step - 1));
        const int b = 2 * step == size ? a ^ (size - 1) : a + step;
        const Entry x = tile[a], y = tile[b];
        if (precedes(y, x)) tile[a] = y, tile[b] = x;
        __syncthreads();
      }
    for (int i = threadIdx.x; i < kSortTile && base + i < rows * runs * span; i += kSortThreads)
      emit((base + i) / span, i % span, tile[i]);
    __syncthreads();
  }
}

}  // namespace keel::kernels
