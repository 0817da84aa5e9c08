// Greedy non-maximum suppression. A block takes one class, in chunks of 128 candidates. All its
// threads test a chunk against the boxes kept so far and against itself, and four warps then decide
// which candidates are kept.
//
// For up to 8,192 candidates, a first launch (`makes_masks`) can do those tests on all SMs. It
// leaves a bit for each candidate and each earlier one, which says whether they overlap.
#include "backend/cuda/kernels/opaque.cuh"

namespace keel::kernels {

INLINE bool overlaps(float4 a, float4 b, float iou_threshold) {
  const float height = least(a.z, b.z) - greatest(a.x, b.x);
  const float width = least(a.w, b.w) - greatest(a.y, b.y);
  if (!(height > 0 && width > 0)) return false;
  const float both = (a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y);
  return height * width / (both - height * width) > iou_threshold;
}

// Boxes are always float32, so this reads nothing of its Config.
template <class Config>
__global__ void __launch_bounds__(kNmsThreads) nms(const NmsParams p) {
  constexpr int kMaskWords = 4 * kNmsChunk;  // For one chunk against another.
  wait_for_prior_kernels();
  if (has_failed(p.status)) return;
  __shared__ float4 chunk[2 * kNmsChunk];
  __shared__ u32 overlapped_by[4][kNmsChunk], kept_in_chunk[4], kept_earlier[256];
  __shared__ bool alive[kNmsChunk];
  const int own = threadIdx.x % kNmsChunk, part = threadIdx.x / kNmsChunk;
  const float threshold = *(const float*)p.iou_threshold;
  const i64 most_kept = *(const i64*)p.most_kept, length = value_of(p.candidate_count);
  const i64 classes = value_of(p.classes), box_count = value_of(p.box_count);
  const i64 rows = value_of(p.images) * classes;  // One for each class of each image.
  const i64 chunks = (length + (kNmsChunk - 1)) / kNmsChunk;
  const bool has_masks = chunks >= kFewestMaskedChunks && chunks <= kMostMaskedChunks &&
                         rows * chunks * chunks <= kMostMasks;
  if (p.makes_masks && !has_masks) return;
  u32* all_masks = has_masks ? (u32*)p.scratch : nullptr;
  const auto load_box = [&](i64 row, i64 at, float4& box) {
    const i64 index = at < length ? ((const i64*)p.candidates)[row * length + at] : -1;
    const bool valid = index >= 0 && index < box_count;
    box = valid ? ((const float4*)p.boxes)[row / classes * box_count + index] : float4{};
    return valid;
  };
  const auto overlap_mask = [&](const float4* others, int count) {
    u32 mask = 0;
    for (int i = 0; i < least(count, 32); ++i)
      mask |= (u32)overlaps(chunk[own], others[i], threshold) << i;
    return mask;
  };

  for (i64 item = blockIdx.x; p.makes_masks && item < rows * chunks * chunks; item += gridDim.x) {
    const i64 row = item / chunks / chunks, late = item / chunks % chunks, early = item % chunks;
    if (early > late) continue;
    const bool valid =
        part < 2 && load_box(row, (part ? early : late) * kNmsChunk + own, chunk[threadIdx.x]);
    if (__syncthreads_or(valid && part == 0) && part < 4)
      all_masks[((row * chunks + late) * chunks + early) * kMaskWords + threadIdx.x] =
          overlap_mask(chunk + kNmsChunk + part * 32, early < late ? 32 : own - part * 32);
    __syncthreads();
  }

  for (i64 row = blockIdx.x; !p.makes_masks && row < rows; row += gridDim.x) {
    float4* kept_boxes = (float4*)p.scratch + row * length;
    i64 count = 0;
    for (i64 late = 0; late < chunks; ++late) {
      const i64 at = late * kNmsChunk + own;
      bool is_kept = part == 0 && count < most_kept && load_box(row, at, chunk[own]);
      if (part == 0) alive[own] = is_kept;
      if (all_masks && threadIdx.x < 4) kept_earlier[late * 4 + threadIdx.x] = 0;
      if (__syncthreads_or(is_kept)) {
        bool suppressed = false;
        if (all_masks) {
          const u32* masks = all_masks + (row * chunks + late) * chunks * kMaskWords + own;
          if (part < 4) overlapped_by[part][own] = masks[(late * 4 + part) * kNmsChunk];
#pragma unroll 8
          for (int word = part; word < late * 4; word += 8)
            suppressed |= (masks[word * kNmsChunk] & kept_earlier[word]) != 0;
        } else {
          for (i64 i = part; i < count; i += 8)
            suppressed |= overlaps(chunk[own], kept_boxes[i], threshold);
          if (part < 4) overlapped_by[part][own] = overlap_mask(chunk + part * 32, own - part * 32);
        }
        if (suppressed) alive[own] = false;
        __syncthreads();
        // Iterates to a fixed point. Each round decides at least one more candidate of the chunk,
        // and usually nearly all.
        const bool may_be_kept = part == 0 && alive[own];
        is_kept = may_be_kept;
        int kept_before = 0;
        for (bool changed = true; __syncthreads_or(changed);) {
          const u32 bits = __ballot_sync(~0u, is_kept);
          if (part == 0 && own % 32 == 0) kept_in_chunk[own / 32] = bits;
          __syncthreads();
          u32 suppressors = 0;
          kept_before = 0;
          for (int word = 0; part == 0 && word <= own / 32; ++word) {
            suppressors |= overlapped_by[word][own] & kept_in_chunk[word];
            kept_before +=
                __popc(word < own / 32 ? kept_in_chunk[word] : bits & (1u << own % 32) - 1);
          }
          changed = is_kept != (may_be_kept && !suppressors);
          is_kept ^= changed;
        }
        is_kept &= count + kept_before < most_kept;
        if (is_kept && !all_masks) kept_boxes[count + kept_before] = chunk[own];
        if (all_masks && threadIdx.x < 4)
          kept_earlier[late * 4 + threadIdx.x] = kept_in_chunk[threadIdx.x];
        count += __syncthreads_count(is_kept);
      }
      if (part == 0 && at < length) ((u8*)p.out)[row * length + at] = is_kept;
    }
  }
}

}  // namespace keel::kernels
