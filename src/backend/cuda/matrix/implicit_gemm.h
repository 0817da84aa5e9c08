// A Conv or a MatMul as an implicit GEMM over channels-last images. M is the output's pixels, N is
// its channels, and K is filter taps times input channels. A MatMul has a filter of one tap.
// The groups of a Conv, or the matrices of a MatMul whose weights have a batch, are a batch of
// GEMMs.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "backend/cuda/kernels/filter_axis.h"
#include "backend/cuda/kernels/live_count.h"
#include "plan/backend.h"
#include "plan/problem.h"

namespace keel::core::cuda {

// The limit on rows, and on other counts that kernels hold in an int. It is well below 2^31,
// because a tile's coordinates may reach past the end.
constexpr int64_t kIndexLimit = 1 << 30;

struct ImplicitGemm {
  // How the filter slides along one spatial axis.
  struct Axis {
    int64_t in = 1;
    int64_t out = 1;
    int64_t taps = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t pad_begin = 0;

    int64_t span() const { return (taps - 1) * dilation + 1; }
    // The last window's start, relative to the input's last element. Negative if it is before it.
    int64_t last_window() const { return (out - 1) * stride - pad_begin - (in - 1); }
    // Bounds how far a window or a tap can lie beyond the input.
    int64_t overhang() const {
      return std::abs(pad_begin) + std::max<int64_t>(last_window(), 0) + span() - 1;
    }
    kernels::FilterAxis for_kernel() const;
    bool is_pointwise() const { return taps == 1 && stride == 1 && pad_begin == 0 && in == out; }
  };
  // Strides in elements: between the GEMMs of a batch, between images, and along depth (`plane`),
  // height (`line`) and width (`pixel`).
  struct Pitches {
    int64_t batch = 0;
    int64_t image = 0;
    int64_t plane = 0;
    int64_t line = 0;
    int64_t pixel = 0;
  };
  // How the input or the weights can be read along K.
  struct KAccess {
    int64_t pitch = 1;   // In elements.
    int64_t vector = 1;  // The widest aligned load, in elements. At most 16 bytes.
  };

  // Empty for an Attention, or a Conv of over three spatial axes. Also empty if a
  // MatMul's leading axes or the weights' K axes cannot be merged, if the channels of the output or
  // of an epilogue input are not contiguous, or if a size exceeds kIndexLimit.
  static std::optional<ImplicitGemm> of(const Step& step, const Problem& problem);

  int64_t m() const { return images * depth.out * height.out * width.out; }
  int64_t k() const { return taps() * channels; }
  int64_t taps() const { return depth.taps * height.taps * width.taps; }
  int64_t channel_bytes() const { return channels * size_of(dtype); }
  // The pitch of a tensor's M pixels as the rows of a matrix, if they are evenly spaced.
  std::optional<int64_t> row_pitch(const Pitches& tensor) const;
  // Converts a Request's `live_rows` to a number of leading rows of M.
  kernels::LiveCount live_rows(const int64_t* count) const;
  bool has_depth() const { return depth.in > 1 || !depth.is_pointwise(); }
  // As with a wide dilation, many tiles have whole rows of the filter in the padding, and skip
  // them.
  bool skips_taps() const {
    return !has_depth() && !is_pooled && height.dilation >= 4 && 16 * height.pad_begin >= height.in;
  }
  bool is_depthwise() const { return is_conv && batches > 1 && channels == 1 && n == 1; }
  bool input_is_matrix() const;
  bool output_is_matrix() const { return !is_pooled && row_pitch(out) && row_pitch(residual); }

  DType dtype = DType::F16;  // Of the input.
  bool is_conv = false;
  // As Conv::is_pooled. The axes and M count the pixels before pooling, and the pitches of `out`
  // those after it.
  bool is_pooled = false;
  int64_t batches = 1;
  int64_t samples = 1;  // A Conv's batch size.
  int64_t images = 1;   // `samples`, times the depth if that axis was merged into the batch.
  Axis depth;
  Axis height;
  Axis width;
  int64_t channels = 0;      // Of the input, in one group.
  int64_t n = 0;             // In one group.
  int64_t weight_pitch = 0;  // From one output channel's weights to the next one's.
  int64_t weight_batch_pitch = 0;
  KAccess in_access;
  KAccess weight_access;
  Pitches in;
  Pitches out;  // For a Conv, `batch` is 0 here and in `residual`: groups are ranges of channels.
  Pitches residual;
  int64_t out_bytes = 0;       // Of an element.
  int64_t residual_bytes = 0;  // Of an element, or 0 if there is no residual.
  int64_t widest_vector = 1;   // The most channels that the epilogue can load and store at once.
  int64_t epilogue_cost = 0;   // Roughly, in instructions for each element.
};

}  // namespace keel::core::cuda
