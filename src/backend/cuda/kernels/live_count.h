// A size that depends on the data, such as the number of boxes that NMS keeps, and that stays in
// device memory. A matrix kernel is launched for the size's upper bound, its capacity, and skips
// the tiles beyond the actual, or live, size. Both the host compiler and NVRTC read this file.
#pragma once

namespace keel::kernels {

struct LiveCount {
  const long long* count;  // Null if all of the capacity is live.
  int multiplier;  // Rows for each unit of the count, such as the output pixels of an image.

#ifdef __CUDACC__
  // The live size, clamped to [0, capacity]. An earlier kernel writes the count, so call this only
  // after wait_for_prior_kernels.
  __device__ __forceinline__ int within(int capacity) const {
    if (!count) return capacity;
    const long long live = *(const volatile long long*)count * multiplier;
    return live < 0 ? 0 : live < capacity ? (int)live : capacity;
  }
#endif
};

}  // namespace keel::kernels
