// Both the host compiler and NVRTC read this file.
#pragma once

#include "backend/cuda/kernels/divisor.h"

namespace keel::kernels {

// How a filter slides along one spatial axis.
struct FilterAxis {
  int size;  // Of the input.
  int stride, pad_begin;
  Divisor dilation;
  Divisor windows, taps;  // The output's size, and the filter's.
};

#ifdef __CUDACC__
// The taps, from x up to y, that meet the input in a window that starts from `first` to `last`.
__device__ __forceinline__ int2 taps_inside(const FilterAxis& axis, int first, int last) {
  int begin = max(axis.dilation.value - 1 - last, 0),
      end = max(axis.size - first + axis.dilation.value - 1, 0);
  divide(begin, axis.dilation);
  divide(end, axis.dilation);
  return {min(begin, axis.taps.value), min(end, axis.taps.value)};
}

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
  const int2 inside = taps_inside(height, top, bottom);
  const int begin = min(inside.x, taps - 1);
  return {begin, max(inside.y, begin + 1)};
}
#endif

}  // namespace keel::kernels
