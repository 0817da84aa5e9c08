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
  await_earlier();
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
KERNEL(256)(const Item* data, const i64* positions, const Item* updates, Item* out, u64* heads, i64 n,
            i64 m, i64 width, i64 phase) {
  await_earlier();
  u64* next = heads + n;
  const i64 count = phase == 0 ? n : phase == 1 ? m : n * width;
  for (i64 i = blockIdx.x * 256ll + threadIdx.x; i < count; i += gridDim.x * 256ll) {
    if (phase == 0) {
      heads[i] = 0;
    } else if (phase == 1) {
      const i64 row = positions[i];
      if (row < 0 || row >= n) continue;
      if (COMBINES) next[i] = atomicExch(heads + row, i + 1);
      else atomicMax(heads + row, i + 1);
    } else {
      const i64 row = i / width, column = i - row * width;
      u64 link = heads[row];
      Item result = !COMBINES && link ? updates[(link - 1) * width + column] : data[i];
#if COMBINES
      if (link) {
        Total total = load(result);
        for (; link; link = next[link - 1])
          total = combine(total, load(updates[(link - 1) * width + column]));
        result = narrow(total);
      }
#endif
      out[i] = result;
    }
  }
}
)cuda";

constexpr int kSuppressThreads = 1024;

// A block takes one class, 128 candidates at a time: all its threads test them against the boxes
// kept so far and against one another, and four warps then settle which of them stay. With
// `all_masks`, a launch that is `masking` has made those tests beforehand, on all of the card: a
// bit says whether a candidate overlaps an earlier one. That takes at most 8,192 candidates.
inline constexpr const char* kSuppressSource = R"cuda(
INLINE bool overlaps(float4 a, float4 b, float threshold) {
  const float height = least(a.z, b.z) - greatest(a.x, b.x);
  const float width = least(a.w, b.w) - greatest(a.y, b.y);
  if (!(height > 0 && width > 0)) return false;
  const float both = (a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y);
  return height * width / (both - height * width) > threshold;
}

KERNEL(1024)(const float4* boxes, const i64* candidates, const float* threshold, const i64* most,
             u8* out, float4* all_kept, u32* all_masks, i64 rows, i64 classes, i64 n, i64 m,
             i64 masking) {
  await_earlier();
  __shared__ float4 chunk[256];
  __shared__ u32 beaten_by[4][128], staying[4], taken[256];
  __shared__ bool alive[128];
  const int own = threadIdx.x % 128, part = threadIdx.x / 128;
  const float limit = *threshold;
  const i64 room = *most, chunks = (m + 127) / 128;
  const auto fetch_box = [&](i64 row, i64 at, float4& box) {
    const i64 index = at < m ? candidates[row * m + at] : -1;
    const bool valid = index >= 0 && index < n;
    box = valid ? boxes[row / classes * n + index] : float4{};
    return valid;
  };
  const auto mask_of = [&](const float4* others, int count) {
    u32 mask = 0;
    for (int i = 0; i < least(count, 32); ++i) mask |= (u32)overlaps(chunk[own], others[i], limit) << i;
    return mask;
  };
  for (i64 item = blockIdx.x; masking && item < rows * chunks * chunks; item += gridDim.x) {
    const i64 row = item / chunks / chunks, late = item / chunks % chunks, early = item % chunks;
    if (early > late) continue;
    const bool valid = part < 2 && fetch_box(row, (part ? early : late) * 128 + own, chunk[threadIdx.x]);
    if (__syncthreads_or(valid && part == 0) && part < 4)
      all_masks[((row * chunks + late) * chunks + early) * 512 + threadIdx.x] =
          mask_of(chunk + 128 + part * 32, early < late ? 32 : own - part * 32);
    __syncthreads();
  }
  for (i64 row = blockIdx.x; !masking && row < rows; row += gridDim.x) {
    float4* kept = all_kept + row * m;
    i64 count = 0;
    for (i64 late = 0; late < chunks; ++late) {
      const i64 at = late * 128 + own;
      bool stays = part == 0 && count < room && fetch_box(row, at, chunk[own]);
      if (part == 0) alive[own] = stays;
      if (all_masks && threadIdx.x < 4) taken[late * 4 + threadIdx.x] = 0;
      if (__syncthreads_or(stays)) {
        bool beaten = false;
        if (all_masks) {
          const u32* masks = all_masks + (row * chunks + late) * chunks * 512 + own;
          if (part < 4) beaten_by[part][own] = masks[(late * 4 + part) * 128];
#pragma unroll 8
          for (int word = part; word < late * 4; word += 8) beaten |= (masks[word * 128] & taken[word]) != 0;
        } else {
          for (i64 i = part; i < count; i += 8) beaten |= overlaps(chunk[own], kept[i], limit);
          if (part < 4) beaten_by[part][own] = mask_of(chunk + part * 32, own - part * 32);
        }
        if (beaten) alive[own] = false;
        __syncthreads();
        // Each round settles at least one more candidate, and usually nearly all.
        const bool may_stay = part == 0 && alive[own];
        stays = may_stay;
        int before = 0;
        for (bool changed = true; __syncthreads_or(changed);) {
          const u32 bits = __ballot_sync(~0u, stays);
          if (part == 0 && own % 32 == 0) staying[own / 32] = bits;
          __syncthreads();
          u32 rivals = 0;
          before = 0;
          for (int word = 0; part == 0 && word <= own / 32; ++word) {
            rivals |= beaten_by[word][own] & staying[word];
            before += __popc(word < own / 32 ? staying[word] : bits & (1u << own % 32) - 1);
          }
          changed = stays != (may_stay && !rivals);
          stays ^= changed;
        }
        stays &= count + before < room;
        if (stays && !all_masks) kept[count + before] = chunk[own];
        if (all_masks && threadIdx.x < 4) taken[late * 4 + threadIdx.x] = staying[threadIdx.x];
        count += __syncthreads_count(stays);
      }
      if (part == 0 && at < m) out[row * m + at] = stays;
    }
  }
}
)cuda";

constexpr int kRecurrenceThreads = 1024;

// A block takes one sequence through all its steps. Needs `kStates`, `kGates`, `kTerms`, and
// `advance`, which stores an element of each state.
inline constexpr const char* kRecurrenceSource = R"cuda(
KERNEL(1024)(const T* initial, const T* all_weights, const T* all_terms, T* out, T* all_gates,
             i64 sequences, i64 steps, i64 batch, i64 size) {
  await_earlier();
  const i64 width = kGates * size, pitch = kStates * size;
  for (i64 sequence = blockIdx.x; sequence < sequences; sequence += gridDim.x) {
    const i64 direction = sequence / batch, item = sequence % batch;
    const T* weights = all_weights + direction * size * width;
    const T* terms = all_terms + (direction * steps * batch + item) * kTerms * size;
    T* states = out + (direction * (steps + 1) * batch + item) * pitch;
    T* gates = all_gates + sequence * width;
    for (i64 i = threadIdx.x; i < pitch; i += 1024) states[i] = initial[sequence * pitch + i];
    for (i64 step = 0; step < steps; ++step, states += batch * pitch, terms += batch * kTerms * size) {
      __syncthreads();
      for (i64 i = threadIdx.x; i < width; i += 1024) {
        T sum = 0;
#pragma unroll 16
        for (i64 k = 0; k < size; ++k) sum = fma(states[k], weights[k * width + i], sum);
        gates[i] = sum;
      }
      __syncthreads();
      for (i64 i = threadIdx.x; i < size; i += 1024) {
        T operands[kStates + kGates + kTerms];
        for (int j = 0; j < kStates; ++j) operands[j] = states[j * size + i];
        for (int j = 0; j < kGates; ++j) operands[kStates + j] = gates[j * size + i];
        for (int j = 0; j < kTerms; ++j) operands[kStates + kGates + j] = terms[j * size + i];
        advance(operands, states + batch * pitch + i, size);
      }
    }
  }
}
)cuda";

}  // namespace keel::core::cuda
