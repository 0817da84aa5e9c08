// The kernels of the opaque primitives. Each follows the prelude, and some definitions that say
// what it works on: `T` is the stored type of its first input, and `load` gives an element as a
// value.
#pragma once

namespace keel::core::cuda {

constexpr int kScanThreads = 256;

// A row is cut into tiles. Without `totals_known`, each tile's total is stored; with it, each tile
// is scanned from the totals of those before it. Needs `Total`, `kIdentity`, `combine` and
// `narrow`.
inline constexpr const char* kScanSource = R"cuda(
INLINE Total scan_block(Total x, Total& carry) {
  __shared__ Total warps[8];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  for (int step = 1; step < 32; step *= 2) {
    const Total before = __shfl_up_sync(~0u, +x, step);
    if (lane >= step) x = combine(before, x);
  }
  if (lane == 31) warps[warp] = x;
  __syncthreads();
  for (int i = 0; i < 8; ++i) {
    if (i == warp) x = combine(carry, x);
    carry = combine(carry, warps[i]);
  }
  __syncthreads();
  return x;
}

KERNEL(256)(const T* in, T* out, Total* totals, i64 rows, i64 n, i64 tiles, i64 totals_known) {
  const i64 length = (n + tiles - 1) / tiles;
  for (i64 item = blockIdx.x; item < rows * tiles; item += gridDim.x) {
    const i64 row = item / tiles, tile = item % tiles, end = least(n, (tile + 1) * length);
    Total carry = kIdentity;
    for (i64 i = threadIdx.x; totals_known && i - threadIdx.x < tile; i += 256)
      scan_block(i < tile ? totals[row * tiles + i] : kIdentity, carry);
    for (i64 i = tile * length + threadIdx.x; i - threadIdx.x < end; i += 256) {
      const Total total = scan_block(i < end ? (Total)load(in[row * n + i]) : kIdentity, carry);
      if (totals_known && i < end) out[row * n + i] = narrow(total);
    }
    if (!totals_known && threadIdx.x == 0) totals[item] = carry;
  }
}
)cuda";

// Phase 0 clears each row's list of updates, phase 1 links them, counting from 1, and phase 2
// applies them. So no element needs an atomic of its own type. Needs `kCombines`, and what a scan
// does.
inline constexpr const char* kScatterSource = R"cuda(
KERNEL(256)(const T* data, const i64* positions, const T* updates, T* out, u64* heads, i64 n, i64 m,
            i64 width, i64 phase) {
  u64* next = heads + n;
  const i64 count = phase == 0 ? n : phase == 1 ? m : n * width;
  for (i64 i = blockIdx.x * 256ll + threadIdx.x; i < count; i += gridDim.x * 256ll) {
    if (phase == 0) {
      heads[i] = 0;
    } else if (phase == 1) {
      const i64 row = positions[i];
      if (row < 0 || row >= n) continue;
      if (kCombines) next[i] = atomicExch(heads + row, i + 1);
      else atomicMax(heads + row, i + 1);
    } else {
      const i64 row = i / width, column = i - row * width;
      u64 link = heads[row];
      T result = !kCombines && link ? updates[(link - 1) * width + column] : data[i];
      if (kCombines && link) {
        Total total = load(result);
        for (; link; link = next[link - 1])
          total = combine(total, load(updates[(link - 1) * width + column]));
        result = narrow(total);
      }
      out[i] = result;
    }
  }
}
)cuda";

constexpr int kSortThreads = 1024;
constexpr int kSortTile = 2 * kSortThreads;

// A merge sort that drops all but the first `keep` of each run. With no `from`, it makes `runs`
// runs a row, each from `length` elements; otherwise it merges runs of `length` in pairs. With no
// `to`, the result is the output. Short runs are filled up with entries that sort last. Needs
// `kDescending`.
inline constexpr const char* kSortSource = R"cuda(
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
struct alignas(2 * sizeof(Key)) Entry { u32 index; Key key; };
INLINE bool before(Entry a, Entry b) { return a.key != b.key ? a.key < b.key : a.index < b.index; }

KERNEL(1024)(const T* in, i64* out, const Entry* from, Entry* to, i64 rows, i64 n, i64 runs,
             i64 length, i64 keep) {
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
      const Key key = key_of(load(in[row * n + at]));
      tile[i] = {(u32)at, kDescending ? ~key : key};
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

constexpr int kSuppressThreads = 1024;

// A block takes one class, 128 candidates at a time: all its threads test them against the boxes
// kept so far and against one another, and then one thread decides them in order.
inline constexpr const char* kSuppressSource = R"cuda(
INLINE bool overlaps(float4 a, float4 b, float threshold) {
  const float height = least(a.z, b.z) - greatest(a.x, b.x);
  const float width = least(a.w, b.w) - greatest(a.y, b.y);
  if (!(height > 0 && width > 0)) return false;
  const float both = (a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y);
  return height * width / (both - height * width) > threshold;
}

KERNEL(1024)(const float4* boxes, const i64* candidates, const float* threshold, const i64* most,
             u8* out, float4* all_kept, i64 rows, i64 classes, i64 n, i64 m) {
  __shared__ float4 chunk[128];
  __shared__ u32 beaten_by[128][4];
  __shared__ bool alive[128];
  __shared__ i64 kept_count;
  const int own = threadIdx.x % 128, part = threadIdx.x / 128;
  const float limit = *threshold;
  for (i64 row = blockIdx.x; row < rows; row += gridDim.x) {
    float4* kept = all_kept + row * m;
    i64 count = 0;
    for (i64 first = 0; first < m; first += 128) {
      const bool mine = part == 0 && first + own < m;
      const i64 index = mine && count < *most ? candidates[row * m + first + own] : -1;
      const bool valid = index >= 0 && index < n;
      if (part == 0) {
        alive[own] = valid;
        chunk[own] = valid ? boxes[row / classes * n + index] : float4{};
      }
      if (__syncthreads_or(valid)) {
        const float4 box = chunk[own];
        bool beaten = false;
        for (i64 i = part; i < count; i += 8) beaten |= overlaps(box, kept[i], limit);
        if (beaten) alive[own] = false;
        if (part < 4) {
          u32 mask = 0;
          for (int i = 0; i < 32; ++i) mask |= (u32)overlaps(box, chunk[part * 32 + i], limit) << i;
          beaten_by[own][part] = mask;
        }
        __syncthreads();
        if (threadIdx.x == 0) {
          u32 taken[4] = {};
          const i64 room = *most;
#pragma unroll
          for (int word = 0; word < 4; ++word)
            for (int bit = 0; bit < 32; ++bit) {
              const int i = word * 32 + bit;
              const u32* by = beaten_by[i];
              alive[i] = alive[i] && count < room &&
                         !(by[0] & taken[0] | by[1] & taken[1] | by[2] & taken[2] | by[3] & taken[3]);
              if (alive[i]) taken[word] |= 1u << bit, kept[count++] = chunk[i];
            }
          kept_count = count;
        }
        __syncthreads();
        count = kept_count;
      }
      if (mine) out[row * m + first + own] = alive[own];
    }
  }
}
)cuda";

}  // namespace keel::core::cuda
