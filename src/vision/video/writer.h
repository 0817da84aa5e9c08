#pragma once

#include "vision/video/ffmpeg.h"

namespace keel::vision {

// Writes new frames for a video, with its sound, subtitles, chapters, pixel format and colour tags.
// The file takes its name only at `finish`.
class VideoWriter {
 public:
  struct Options {
    std::string codec;   // FFmpeg's name for an encoder. Empty for the container's usual one.
    int64_t factor = 1;  // Of the source's frame rate.
  };

  VideoWriter(VideoStream source, const std::string& path, Options options);

  // Times ascend, and all frames have one size and type.
  void write(const Frame& frame);
  void finish();

 private:
  void start(const Frame& first);
  std::vector<std::string> encoding(Size size) const;
  [[noreturn]] void give_up();

  VideoStream source_;
  std::string path_;
  Options options_;
  os::Draft draft_;
  double first_seconds_ = 0;
  std::unique_ptr<os::Process> encoder_;
};

}  // namespace keel::vision
