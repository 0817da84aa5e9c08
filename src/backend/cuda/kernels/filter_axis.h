// Both the host compiler and NVRTC read this file.
#pragma once

#include "backend/cuda/kernels/divisor.h"

namespace keel::kernels {

// How a filter slides along one spatial axis.
struct FilterAxis {
  int size;  // Of the input.
  int stride, dilation, pad_begin;
  Divisor windows, taps;  // The output's size, and the filter's.
};

#ifdef __CUDACC__
// The rows of a filter, from x up to y, that meet the image in some window from `first` to `last`.
// There is at least one. Windows are counted through lines and images.
__device__ __forceinline__ int2 rows_inside(const FilterAxis& width, const FilterAxis& height,
                                            int first, int last) {
  divide(first, width.windows);
  divide(last, width.windows);
  const int top = divide(first, height.windows) * height.stride - height.pad_begin;
  const int bottom = divide(last, height.windows) * height.stride - height.pad_begin;
  const int taps = height.taps.value;
  if (first != last) return {0, taps};
  const int begin = min(max(height.dilation - 1 - bottom, 0) / height.dilation, taps - 1);
  const int end = min(max(height.size - top + height.dilation - 1, 0) / height.dilation, taps);
  return {begin, max(end, begin + 1)};
}
#endif

}  // namespace keel::kernels
