// A Conv or a MatMul in the one form that Keel's kernel takes: a filter that slides over images.
#pragma once

#include <optional>

#include "backend/cuda/hopper/parts.h"
#include "plan/backend.h"

namespace keel::core::cuda::hopper {

struct Product {
  struct Axis {
    int64_t in = 1;
    int64_t out = 1;
    int64_t taps = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t before = 0;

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

  // Empty if the kernel cannot take the step.
  static std::optional<Product> of(const Step& step, const Problem& problem, Precision precision);

  int64_t rows() const { return images * down.out * across.out; }
  int64_t taps() const { return down.taps * across.taps; }
  int64_t channel_bytes() const { return channels * size_of(dtype); }
  // The one pitch from each pixel of such a tensor to the next, if it has one.
  std::optional<int64_t> row_pitch(const Pitches& tensor) const;

  DType dtype = DType::F16;  // Of the pixels.
  int64_t images = 1;
  Axis down;
  Axis across;
  int64_t channels = 0;
  int64_t columns = 0;       // The result's channels.
  int64_t column_pitch = 0;  // Of the weights, in which a column's taps and channels are dense.
  Pitches in;
  Pitches out;
  Pitches residual;
  int64_t out_bytes = 0;       // Of an element,
  int64_t residual_bytes = 0;  // or 0 if there is none.
  int64_t most_lanes = 2;      // Neighbouring channels that may be finished and stored as one.
  int64_t finishing_cost = 0;  // About how many instructions an element takes.
};

}  // namespace keel::core::cuda::hopper
