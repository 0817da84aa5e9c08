// Between pixels and the numbers that a model takes for them.
#pragma once

#include "vision/model/network.h"

namespace keel::vision {

// The settings `channels`, `range`, `mean` and `std`.
class Colours {
 public:
  Colours(Choices& choices, const Layout& layout);

  // From float32 RGB [height, width, 3] in 0 to `white`, to [1, channels, height, width].
  Value encode(const Value& pixels, double white = 255) const;
  // The other way round, with as many channels as the model has, and not rounded.
  Value decode(const Value& images, double white = 255) const;

 private:
  Value for_channels(Graph& graph, const std::vector<float>& values) const;

  int64_t channels_;
  bool is_float_;
  bool is_bgr_ = false;
  double range_ = 1;
  std::vector<float> mean_;
  std::vector<float> deviation_;
};

// Of RGB along the last axis, which is kept.
Value luma(const Value& pixels);

}  // namespace keel::vision
