// JPEG and PNG. A damaged file is `invalid_input`.
#pragma once

#include <cstdio>
#include <string>

#include "vision/image/metadata.h"
#include "vision/image/picture.h"

namespace keel::vision {

constexpr std::string_view kExifPrefix("Exif\0\0", 6);

struct Decoded {
  Picture picture;  // As it is stored, and not yet upright.
  Metadata metadata;
};

Decoded decode_jpeg(std::FILE* file);
Decoded decode_png(std::FILE* file);
// With a profile for grey, these two write grey. The first takes only 8-bit RGB, and only ICC.
std::string encode_jpeg(const Tensor& image, const ColourProfile& profile);
std::string encode_png(const Tensor& image, const ColourProfile& profile, bool compresses = true);
// With its length and checksum.
std::string png_chunk(std::string_view name, std::string_view data);

}  // namespace keel::vision
