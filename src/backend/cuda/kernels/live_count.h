// A size that the data decide, and that stays on the device. A matrix kernel is launched for the
// size's capacity, and skips the work beyond it. Both the host compiler and NVRTC read this file.
#pragma once

namespace keel::kernels {

struct LiveCount {
  const long long* count;  // Null if all of the capacity is live.
  int multiplier;

#ifdef __CUDACC__
  // An earlier kernel writes the count, so this must follow wait_for_prior_kernels.
  __device__ __forceinline__ int within(int capacity) const {
    if (!count) return capacity;
    const long long live = *(const volatile long long*)count * multiplier;
    return live < 0 ? 0 : live < capacity ? (int)live : capacity;
  }
#endif
};

}  // namespace keel::kernels
