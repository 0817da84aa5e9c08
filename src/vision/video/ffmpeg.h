// Video goes through the system's `ffmpeg` and `ffprobe`, as programs: any version from 5.1 on will
// do, and a codec that crashes takes nothing with it.
#pragma once

#include <map>

#include "vision/image/image.h"
#include "vision/os.h"

namespace keel::vision {

// One of the two, which prints only errors and opens only files and pipes.
std::unique_ptr<os::Process> start_ffmpeg(const std::string& program,
                                          const std::vector<std::string>& arguments);
// Throws `unsupported`, with what to install, if it is missing.
std::string ffmpeg_version();
// So that no name is taken for an option or an address.
inline std::string as_url(const std::string& path) { return "file:" + path; }
// FFmpeg counts a transport stream's times from the first of the streams in use. This adds an empty
// output that uses the pictures and the sound of that input, so that every command counts alike.
std::vector<std::string> with_common_origin(std::vector<std::string> arguments, int input);

// A file's first video stream.
struct VideoStream {
  struct Fraction {
    int64_t numerator = 0;
    int64_t denominator = 1;

    double value() const {
      return static_cast<double>(numerator) / static_cast<double>(denominator);
    }
    // As FFmpeg takes it.
    std::string text(int64_t divisor = 1) const;
  };

  explicit VideoStream(std::string its_path);

  // As ffprobe words it. Empty if it is unknown.
  std::string tag(const std::string& key) const;
  keel_dtype dtype() const { return is_deep ? KEEL_UINT16 : KEEL_UINT8; }

  std::string path;
  std::map<std::string, std::string> tags;
  Size size;  // Once it is upright.
  bool is_turned = false;
  bool is_deep = false;    // More than 8 bits.
  Fraction tick;           // The seconds in which its times are counted.
  Fraction period{1, 25};  // The seconds of a frame, on average.
  Fraction shortest_period{1, 25};
  int64_t frame_count = 0;  // Roughly. 0 if it is unknown.
};

// RGB, of the stream's type.
struct Frame {
  Tensor pixels;
  double seconds = 0;  // From the file's start.
};

}  // namespace keel::vision
