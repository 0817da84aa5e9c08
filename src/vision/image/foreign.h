// The still pictures that FFmpeg decodes for Keel: WebP, TIFF, BMP, AVIF and HEIC.
#pragma once

#include "vision/image/codecs.h"

namespace keel::vision {

// How FFmpeg is to decode a file, and what Keel reads of that itself, as each release of FFmpeg
// follows other parts of it.
struct Recipe {
  std::string demuxer;
  std::string filters;  // A graph that gives the picture in RGB.
  Metadata metadata;
  std::string icc;
  Losses losses;
  std::vector<std::string> options;  // For the input.
};

// They convert a frame to a form that PNG has.
std::string rgb_filters();

// Throws `unsupported` if FFmpeg is missing, or lacks the format.
Decoded decode_foreign(const std::string& path, Contents::Format format);

}  // namespace keel::vision
