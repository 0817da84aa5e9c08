// Images as tensors.
#pragma once

#include "keel/vision.hpp"

namespace keel::vision {

constexpr int64_t kMostPixels = int64_t{1} << 28;

struct Size {
  int64_t width = 0;
  int64_t height = 0;

  bool operator==(const Size&) const = default;
};

// Throws `invalid_input` unless it is an image of that type with 3 to `most_channels` channels.
Size size_of_image(const Tensor& image, keel_dtype dtype = KEEL_UINT8, int64_t most_channels = 3);
// Throws `invalid_input` unless it is 8-bit RGB, or planes that fit their format.
Size size_of_image(const Image& image);
// Throws `invalid_input` past the limit.
void require_pixels(Size size);

// A folder's files that have the name of a picture, in order. Hidden ones are left out.
std::vector<std::string> images_in(const std::string& folder);

}  // namespace keel::vision
