#pragma once

#include <mutex>

#include "vision/image/planes.h"
#include "vision/video/yuv.h"

namespace keel::vision {

// A progressive frame, or a field of an interlaced one at the frame's size.
struct Frame {
  Tensor pixels;
  double seconds = 0;  // From the file's start.
  // Those of the source's frame, for a writer that keeps them where the pixels have not changed.
  std::optional<Tensor> samples;
  std::optional<YuvFormat> planes;  // If `pixels` are still the video's own planes, and not RGB.
  std::optional<int64_t> dropped;   // How many frames of a live source have been, so far.
  bool are_samples_new = false;     // They are those of `pixels`, and not the source's.

  Image image() const { return planes ? Image(pixels, *planes) : Image(pixels); }
  Tensor rgb() const { return planes ? rgb_of(pixels, *planes) : pixels; }
  // The frame to write in place of this one, with pixels that were made from its `rgb`.
  Frame with(const Tensor& made) const;
};

// Frames' memory that is used again, as getting it from the system takes longer than filling it.
// Any thread may call it.
class SpareFrames {
 public:
  // Its elements are not set.
  Tensor take(keel_dtype dtype, const Shape& shape);
  void give(const Tensor& unused);

 private:
  std::mutex mutex_;
  std::vector<Tensor> spare_;
};

// Every picture of a video, in order, at its own time.
class VideoReader {
 public:
  struct Format {
    keel_dtype dtype = KEEL_UINT8;
    int64_t channels = 3;
    std::optional<Yuv> yuv;     // If frames are to have their samples. It decides the other two.
    bool keeps_planes = false;  // Frames have those samples in place of RGB.
  };

  // Unless it `tolerates_damage`, that is `invalid_input`.
  VideoReader(const VideoStream& stream, Format format, bool tolerates_damage);

  std::optional<Frame> next();

  SpareFrames spares;

 private:
  std::unique_ptr<Ffmpeg> start(const std::string& filters, const Words& output) const;
  std::string conversion() const;
  std::optional<Frame> decode();
  void check(bool has_failed) const;

  VideoStream stream_;
  Format format_;
  bool tolerates_damage_;
  std::unique_ptr<Ffmpeg> decoder_;
  std::unique_ptr<Ffmpeg> times_;  // Prints the frames' times, if the decoder cannot.
  std::optional<double> last_seconds_;
  std::optional<Frame> second_field_;  // With the pixels of its whole frame.
};

}  // namespace keel::vision
