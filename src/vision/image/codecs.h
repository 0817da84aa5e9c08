// JPEG and PNG. A damaged file is `invalid_input`.
#pragma once

#include <cstdio>
#include <memory>
#include <string>

#include "vision/image/metadata.h"
#include "vision/image/picture.h"

namespace keel::vision {

constexpr std::string_view kExifPrefix("Exif\0\0", 6);

struct Decoded {
  Picture picture;  // As it is stored, and not yet upright.
  Metadata metadata;
};

// If its `pixels` have been decoded elsewhere, only the rest is read.
Decoded decode_jpeg(std::FILE* file, const std::optional<Tensor>& pixels);
Decoded decode_png(std::FILE* file);

// Takes an image's rows in order, and ends the file with the last.
class PictureEncoder {
 public:
  virtual ~PictureEncoder() = default;
  virtual void write(const Tensor& rows) = 0;
};

// Of an image of that height, whose rows are like `first`. With a profile for grey, these two write
// grey. JPEG has only 8-bit RGB, and only ICC.
std::unique_ptr<PictureEncoder> start_jpeg(std::FILE* file, const Tensor& first, int64_t height,
                                           const ColourProfile& profile);
std::unique_ptr<PictureEncoder> start_png(std::FILE* file, const Tensor& first, int64_t height,
                                          const ColourProfile& profile, bool compresses = true);
// With its length and checksum.
std::string png_chunk(std::string_view name, std::string_view data);

}  // namespace keel::vision
