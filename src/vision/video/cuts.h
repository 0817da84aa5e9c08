// Tells a cut from motion.
#pragma once

#include <array>

#include "vision/image/pixels.h"

namespace keel::vision {

class Thumbnail {
 public:
  explicit Thumbnail(const Tensor& image);

  // The mean difference, that is left after the best small shift, as a share of the brightest cell.
  double difference(const Thumbnail& other) const;

 private:
  static constexpr int kSide = 24;

  float at(int y, int x, int channel) const { return cells_[(y * kSide + x) * 3 + channel]; }

  std::array<float, size_t{kSide} * kSide * 3> cells_{};
};

}  // namespace keel::vision
