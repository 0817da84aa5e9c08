// FFmpeg 5 and 6 write an ICC profile into MP4 and QuickTime only when they copy a stream.
#pragma once

#include <string>

namespace keel::vision {

// Gives it to the first track of a file as FFmpeg writes them, with the `moov` box last.
void add_profile_to_mp4(const std::string& path, const std::string& icc);

}  // namespace keel::vision
