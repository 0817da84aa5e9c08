// Resizing as tables of taps. They are data to the graph, so a new image size needs no new plan.
#pragma once

#include "keel/keel.hpp"

namespace keel::vision {

enum class Filter : uint8_t {
  Linear,    // OpenCV's: two taps at any scale.
  Bilinear,  // Pillow's, as is the next: widened when it shrinks, against aliasing.
  Bicubic,
};

// One axis of an image, resized and laid over that of the network's input.
struct Placement {
  int64_t source = 1;
  int64_t resized = 1;
  int64_t offset = 0;  // Of the resized image's start. Negative if that is cropped away.
  int64_t target = 1;

  double scale() const { return static_cast<double>(source) / static_cast<double>(resized); }
  bool operator==(const Placement&) const = default;
};

// Both are [taps, target]. Where the image does not reach, all weights are 0.
struct Taps {
  Taps(const Placement& axis, Filter filter);

  Tensor indices;  // int32
  Tensor weights;  // float32
};

}  // namespace keel::vision
