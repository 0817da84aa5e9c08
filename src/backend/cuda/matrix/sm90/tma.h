// Tensor maps, which tell the Tensor Memory Accelerator (TMA) how to load tiles of a tensor.
#pragma once

#include "backend/cuda/driver/driver.h"
#include "backend/cuda/kernels/sm90_params.h"
#include "plan/problem.h"

namespace keel::core::cuda::sm90 {

// The shared memory that a kernel needs besides its tiles: for aligning them, and for its barriers.
constexpr int64_t kSharedOverheadBytes = 2 << 10;

// The innermost axis comes first.
struct TmaTensor {
  const std::byte* data = nullptr;
  DType dtype = DType::F16;
  Extents shape;
  Extents strides;  // In elements. The first is 1.
};

// A box arrives as dense rows of 32, 64 or 128 bytes, with the swizzle of that width.
kernels::TensorMap tiled_map(const Device& device, const TmaTensor& tensor, const Extents& box);

// Where the windows start along the width or the height of an image.
struct Im2colAxis {
  int pad_begin = 0;    // The first window starts this far before the first element.
  int last_window = 0;  // The last window starts this far past the last element. May be negative.
  int stride = 1;
};
// Each load brings `channels` channels of one tap of `windows` consecutive windows.
kernels::TensorMap im2col_map(const Device& device, const TmaTensor& tensor, int64_t channels,
                              int64_t windows, const Im2colAxis& width, const Im2colAxis& height);

}  // namespace keel::core::cuda::sm90
