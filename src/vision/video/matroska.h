// Just enough of Matroska (RFC 9559) to pipe raw frames with their times.
#pragma once

#include <string>

#include "vision/video/stream.h"

namespace keel::vision {

// For frames that are PNG files, which alone can bring FFmpeg an ICC profile.
constexpr std::string_view kPngCode = "MPNG";

// `code` is the four bytes by which FFmpeg knows a raw pixel format, or the one above.
std::string matroska_header(Size size, const std::string& code, double frame_seconds,
                            const Hdr& hdr);
// What goes before a frame's bytes.
std::string matroska_frame_header(double seconds, size_t bytes);

}  // namespace keel::vision
