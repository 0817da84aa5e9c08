// Video goes through the system's `ffmpeg` and `ffprobe`, as programs: any version from 4.2 on will
// do, and a codec that crashes takes nothing with it.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "platform/piped_process.h"
#include "vision/files.h"

namespace keel::vision {

using Words = std::vector<std::string>;

inline void append(Words& words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
}

// A run of either program, which prints only errors unless it is told otherwise.
class Ffmpeg : private os::PipedProcess {
 public:
  using PipedProcess::PipedProcess;  // For start_ffmpeg.

  using PipedProcess::errors;
  using PipedProcess::kill;
  using PipedProcess::new_errors;
  using PipedProcess::read;
  using PipedProcess::read_all;
  using PipedProcess::read_line;
  using PipedProcess::take_input;
  using PipedProcess::write;
  // What a `time_printer` says of the next frame. Negative if that has no time.
  double read_ticks();
  // Ends its input, and says whether it then succeeds. Throws `io` if a signal has ended it.
  bool wait();
  // The start of what it has written to standard error, on one line.
  std::string complaints() const;
};

// What differs between FFmpeg's releases. They are told apart by libavfilter's version, which a
// build from between two releases has too.
struct FfmpegRelease {
  // The option that says whether frames may be dropped or repeated. 9 has only the name from 5.1.
  const char* fps_mode() const { return avfilter >= std::pair(8, 44) ? "-fps_mode" : "-vsync"; }
  // Whether the `metadata` filter can print with no buffer, as it can from 4.3.
  bool prints_directly() const { return avfilter >= std::pair(7, 85); }
  // Before 4.4, a frame lasts one step of the encoder's time base, or not at all if that is 1 ms or
  // less. MP4 then hides the last frame.
  bool knows_durations() const { return avfilter >= std::pair(7, 110); }

  std::pair<int, int> avfilter;
};

// Its inputs, and whatever they refer to, may use only those `protocols`.
std::unique_ptr<Ffmpeg> start_ffmpeg(const std::string& program, const Words& arguments,
                                     const char* protocols = "file,pipe,fd");
// Raw frames have no times, so these filters print each one's, in units of `tick`, to another pipe
// before it goes out. The last of them takes further options.
std::string time_printer(const std::string& tick);
// Throws `unsupported`, with what to install, if it is missing.
std::string ffmpeg_version();
// So that no name is taken for an option or an address.
inline std::string as_url(const std::string& path) { return "file:" + path; }

// For the `scale` filter, which also converts colours: its most exact way.
constexpr const char* kScaleFlags = "flags=bicubic+accurate_rnd+full_chroma_int+full_chroma_inp";

}  // namespace keel::vision
