// Video goes through the system's `ffmpeg` and `ffprobe`, as programs: any version from 5.1 on will
// do, and a codec that crashes takes nothing with it.
#pragma once

#include "vision/os.h"

namespace keel::vision {

using Words = std::vector<std::string>;

inline void append(Words& words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
}

// One of the two, which prints only errors and opens only files and pipes.
std::unique_ptr<os::Process> start_ffmpeg(const std::string& program, const Words& arguments);
// Throws `unsupported`, with what to install, if it is missing.
std::string ffmpeg_version();
// So that no name is taken for an option or an address.
inline std::string as_url(const std::string& path) { return "file:" + path; }

// For the `scale` filter, which also converts colours: its most exact way.
constexpr const char* kScaleFlags = "flags=bicubic+accurate_rnd+full_chroma_int+full_chroma_inp";

}  // namespace keel::vision
