#include "vision/video/cuts.h"

#include <algorithm>
#include <cmath>

namespace keel::vision {

Thumbnail::Thumbnail(const Tensor& image) {
  constexpr int kSamples = 12;  // Along each side of a cell.
  constexpr int kFine = kSide * kSamples;
  const Size size = size_of_pixels(image);
  // Of little-endian samples, the high byte will do.
  const int64_t step = is_deep(image) ? 2 : 1;
  const int64_t channels = channels_of(image);
  const uint8_t* samples = image.data<uint8_t>().data() + step - 1;
  for (int y = 0; y < kFine; ++y)
    for (int x = 0; x < kFine; ++x) {
      const int64_t pixel = y * size.height / kFine * size.width + x * size.width / kFine;
      for (int c = 0; c < 3; ++c)
        cells_[(y / kSamples * kSide + x / kSamples) * 3 + c] +=
            static_cast<float>(samples[(pixel * channels + c) * step]) /
            (255 * kSamples * kSamples);
    }
}

double Thumbnail::difference(const Thumbnail& other) const {
  constexpr int kReach = 2;
  constexpr int kInner = kSide - 2 * kReach;
  double least = 1;
  for (int down = -kReach; down <= kReach; ++down)
    for (int across = -kReach; across <= kReach; ++across) {
      double total = 0;
      for (int y = kReach; y < kReach + kInner; ++y)
        for (int x = kReach; x < kReach + kInner; ++x)
          for (int c = 0; c < 3; ++c)
            total += std::abs(at(y, x, c) - other.at(y + down, x + across, c));
      least = std::min(least, total / (kInner * kInner * 3));
    }
  // Dark scenes differ as much to the eye, by smaller numbers.
  constexpr float kDarkest = 0.4F;
  return least / std::max({std::ranges::max(cells_), std::ranges::max(other.cells_), kDarkest});
}

}  // namespace keel::vision
