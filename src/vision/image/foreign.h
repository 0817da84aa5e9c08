// The still pictures that FFmpeg decodes for Keel: WebP, TIFF, BMP, AVIF and HEIC.
#pragma once

#include "vision/image/codecs.h"

namespace keel::vision {

// Throws `unsupported` if FFmpeg is missing, or lacks the format.
Decoded decode_foreign(const std::string& path, Contents::Format format);

}  // namespace keel::vision
