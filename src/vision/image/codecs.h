// JPEG and PNG. A damaged file is `invalid_input`.
#pragma once

#include <cstdio>
#include <string>

#include "vision/image/image.h"

namespace keel::vision {

struct Decoded {
  Tensor pixels;     // As they are stored.
  std::string exif;  // From its TIFF header on.
};

Decoded decode_jpeg(std::FILE* file);
Decoded decode_png(std::FILE* file, bool with_alpha);
std::string encode_jpeg(const Tensor& image);
std::string encode_png(const Tensor& image);

}  // namespace keel::vision
