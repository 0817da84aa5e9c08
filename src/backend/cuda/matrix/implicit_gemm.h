// A Conv or a MatMul as an implicit GEMM over channels-last images. M is the output's pixels, N is
// its channels, and K is filter taps times input channels. A MatMul has a filter of one tap.
#pragma once

#include <optional>

#include "plan/backend.h"
#include "plan/problem.h"

namespace keel::core::cuda {

// Kernels use 32-bit coordinates, and a tile may reach past the end.
constexpr int64_t kMostRows = 1 << 30;

struct ImplicitGemm {
  // How the filter slides along one spatial axis.
  struct Axis {
    int64_t in = 1;
    int64_t out = 1;
    int64_t taps = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t before = 0;  // Padding.

    int64_t span() const { return (taps - 1) * dilation + 1; }
    // How far past the input's last element the last window starts.
    int64_t beyond() const { return (out - 1) * stride - before - (in - 1); }
    bool is_pointwise() const { return taps == 1 && stride == 1 && before == 0 && in == out; }
  };
  // In elements, from one image, line or pixel to the next.
  struct Pitches {
    int64_t image = 0;
    int64_t line = 0;
    int64_t pixel = 0;
  };

  // Empty for a grouped or 3-D Conv, a MatMul with a batch of weights, or unaligned operands.
  static std::optional<ImplicitGemm> of(const Step& step, const Problem& problem);

  int64_t m() const { return images * down.out * across.out; }
  int64_t taps() const { return down.taps * across.taps; }
  int64_t channel_bytes() const { return channels * size_of(dtype); }
  // The pitch of a tensor's M pixels as the rows of a matrix, if they are evenly spaced.
  std::optional<int64_t> row_pitch(const Pitches& tensor) const;

  DType dtype = DType::F16;  // Of the input.
  int64_t images = 1;
  Axis down;
  Axis across;
  int64_t channels = 0;  // Of the input.
  int64_t n = 0;
  int64_t weight_pitch = 0;  // From one output channel's K dense weights to the next one's.
  Pitches in;
  Pitches out;
  Pitches residual;
  int64_t out_bytes = 0;       // Of an element.
  int64_t residual_bytes = 0;  // Of an element, or 0 if there is no residual.
  int64_t widest_vector = 2;   // The most channels that the epilogue can load and store at once.
  int64_t epilogue_cost = 0;   // Roughly, in instructions for each element.
};

}  // namespace keel::core::cuda
