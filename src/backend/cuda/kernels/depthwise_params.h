// The arguments of the depthwise kernel. Both the host compiler and NVRTC read this file.
#pragma once

#include "backend/cuda/kernels/divisor.h"
#include "backend/cuda/kernels/epilogue_params.h"
#include "backend/cuda/kernels/live_count.h"

namespace keel::kernels {

constexpr int kDepthwiseThreads = 128;

// A channels-last tensor's strides, in elements. That between pixels is a constant of the kernel.
struct ImagePitches {
  long long image, line;
};

struct DepthwiseParams {
  const void *in, *weights;
  EpilogueInputs epilogue_inputs;
  void* out;
  ImagePitches in_pitches, out_pitches, residual_pitches;
  int images;
  int in_height, in_width, out_height, out_width;
  int pad_top, pad_left;
  Divisor tiles_x, tiles_y;
  LiveCount live_images;
  bool is_reversed;
};

}  // namespace keel::kernels
