// AVIF and HEIC files, whose picture FFmpeg gives in parts: its tiles, and its alpha.
#pragma once

#include "vision/image/foreign.h"

namespace keel::vision {

// Of the file at `path`, which has those bytes.
Recipe heif_recipe(const std::string& path, std::string_view bytes);

}  // namespace keel::vision
