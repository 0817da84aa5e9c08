// The frames of a file or of a source.
#pragma once

#include <atomic>

#include "vision/video/receiver.h"

namespace keel::vision {

class Video {
 public:
  Video(const std::string& path, const VideoOptions& options);
  Video(const Source& source, const VideoOptions& options);

  const VideoStream& stream() const { return stream_; }
  // Call it once, before `next`. Frames are in RGB of that format, unless they are `for_model` and
  // have planes that an Image can hold.
  void start(VideoReader::Format format, bool for_model);
  // Null at the end.
  std::optional<Frame> next();

  // Any thread may call the rest.
  // Nothing reads that frame any more.
  void recycle(const Frame& frame);
  // There are no more frames then.
  void stop();

 private:
  std::optional<Receiver> receiver_;
  VideoStream stream_;
  bool tolerates_damage_;
  std::optional<VideoReader> reader_;
  std::optional<Yuv> yuv_;
  std::optional<YuvFormat> planes_;  // If frames keep them.
  std::atomic<bool> has_ended_ = false;
};

}  // namespace keel::vision
