#pragma once

#include <optional>

#include "vision/video/ffmpeg.h"

namespace keel::vision {

// Every frame of a video, in order, at its own time.
class VideoReader {
 public:
  // Frames are uint8 or uint16. Unless it `tolerates_damage`, that is `invalid_input`.
  VideoReader(const VideoStream& stream, keel_dtype dtype, bool tolerates_damage);

  std::optional<Frame> next();

 private:
  void check(bool has_failed) const;

  VideoStream stream_;
  keel_dtype dtype_;
  bool tolerates_damage_;
  std::unique_ptr<os::Process> decoder_;
  std::optional<double> last_seconds_;
};

}  // namespace keel::vision
