// Between RGB and a video's own samples. No way through RGB gives every sample back, so for
// lossless video Keel converts, and keeps the samples of each pixel that has not changed.
#pragma once

#include "vision/video/stream.h"

namespace keel::vision {

// Samples are a flat tensor of planes: luma, any two of chroma, and any alpha.
class Yuv {
 public:
  // Null if the video is RGB, or FFmpeg has no planar format for its samples.
  static std::optional<Yuv> of(const VideoStream& video);

  Size size() const { return source_size_; }
  const PixelFormat& format() const { return format_; }
  // The four bytes by which FFmpeg knows the format.
  std::string code() const;
  bool is_full_range() const { return is_full_range_; }
  // Null unless an Image can hold the source's samples.
  std::optional<YuvFormat> planes() const;

  int64_t sample_count(Size size) const { return offsets(size).back(); }
  // With alpha if the format has it.
  Tensor to_rgb(const Tensor& samples) const;
  // `source` is the samples of the frame that the image was made from.
  Tensor from_rgb(const Tensor& image, const std::optional<Tensor>& source) const;

 private:
  using Plane = std::vector<float>;
  // A value of 0 and one of 1, as samples.
  struct Levels {
    float zero;
    float unit;
  };

  Yuv(const VideoStream& video, PixelFormat format);

  bool has_chroma() const { return format_.colours == PixelFormat::Colours::Yuv; }
  Size chroma_size(Size size) const;
  Levels levels_of(size_t channel) const;
  // Where each plane starts, and where the last ends.
  std::array<int64_t, 5> offsets(Size size) const;
  // From the chroma's size to `size`, or the other way.
  Plane resampled(Plane plane, Size size, bool enlarges) const;
  void restore_unchanged(const Tensor& image, const Tensor& source, const Tensor& samples) const;

  PixelFormat format_;
  keel_dtype dtype_;
  Size source_size_;
  bool is_full_range_;
  bool is_interlaced_;
  bool is_sited_left_;
  bool is_sited_top_;
  std::optional<YuvFormat::Matrix> matrix_;  // If it is one of those.
  float red_share_ = 0.299F;                 // Of luma, as is the next.
  float blue_share_ = 0.114F;
};

}  // namespace keel::vision
