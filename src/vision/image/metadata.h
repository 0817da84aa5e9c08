// What EXIF and XMP say of how a picture is to be shown. Whatever is damaged counts as missing.
#pragma once

#include <string>

#include "keel/keel.hpp"

namespace keel::vision {

struct Metadata {
  // Turned and mirrored as EXIF says, or else as XMP does.
  Tensor upright(const Tensor& stored) const;
  // Cameras say so in place of embedding the profile.
  bool names_adobe_rgb() const;
  // For a whole TIFF file: whether an image follows the first that is no smaller copy of it.
  bool has_second_page() const;
  // For such a file too: whether it is compressed as JPEG.
  bool has_jpeg_strips() const;
  // For such a file too: its ICC profile, or nothing.
  std::string profile() const;

  std::string exif;  // From its TIFF header on.
  std::string xmp;
};

}  // namespace keel::vision
