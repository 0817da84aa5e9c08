// Images as tensors, and their files.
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
// Throws `invalid_input` past the limit.
void require_pixels(Size size);

// With a fourth channel if the file has alpha.
Tensor read_image_with_alpha(const std::string& path);
// Whether its first bytes are those of a JPEG or a PNG.
bool is_image_file(const std::string& path);
// Throws `invalid_input` unless write_image knows the name's ending.
void require_image_name(const std::string& path);

// A folder's files that have the name of a picture, in order. Hidden ones are left out.
std::vector<std::string> images_in(const std::string& folder, bool with_videos = false);
bool has_video_name(const std::string& path);

}  // namespace keel::vision
