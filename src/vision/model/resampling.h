// Resizing as tables of taps. They are data to the graph, so a new image size needs no new plan.
#pragma once

#include "keel/keel.hpp"

namespace keel::vision {

enum class Filter : uint8_t {
  Linear,  // OpenCV's, as is the next: as many taps at any scale.
  Cubic,
  TorchCubic,  // The same, but in eight bits between the two passes, as Pillow's are.
  Nearest,     // Pillow's, as are the next five, which widen when they shrink, against aliasing.
  Box,
  Bilinear,
  Hamming,
  Bicubic,
  Lanczos,
  Gaussian,  // scikit-image's: linear, after a blur if it shrinks.
  Darknet,   // Linear, with the centres of the corner pixels aligned.
};
// In the same order.
inline constexpr const char* kFilterNames[] = {"linear",  "cubic",    "torch-cubic", "nearest",
                                               "box",     "bilinear", "hamming",     "bicubic",
                                               "lanczos", "gaussian", "darknet"};

// One axis of an image, resized and laid over that of the network's input.
struct Placement {
  int64_t source = 1;  // The length of what is resized.
  int64_t resized = 1;
  int64_t offset = 0;  // Of the resized image's start. Negative if that is cropped away.
  int64_t target = 1;
  int64_t first = 0;    // Where the source starts in the image.
  int64_t padding = 0;  // How much of the source lies past the image's end, and is black.

  double scale() const { return static_cast<double>(source) / static_cast<double>(resized); }
  bool operator==(const Placement&) const = default;
};

// Both are [taps, target]. Where the image does not reach, all weights are 0.
struct Taps {
  Taps(const Placement& axis, Filter filter, bool is_vertical = false);

  Tensor indices;  // int32
  Tensor weights;  // float32
};

}  // namespace keel::vision
