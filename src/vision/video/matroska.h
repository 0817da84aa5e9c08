// Just enough of Matroska (RFC 9559) to pipe raw frames with their times.
#pragma once

#include <string>

#include "vision/image/image.h"

namespace keel::vision {

std::string matroska_header(Size size, keel_dtype dtype, double frame_seconds);
// What goes before a frame's bytes.
std::string matroska_frame_header(double seconds, size_t bytes);

}  // namespace keel::vision
