// One of FFmpeg's video encoders: what it can hold, and how it is asked for high quality.
#pragma once

#include "vision/video/stream.h"

namespace keel::vision {

// The name of an encoder that keeps the video as it is, if its codec is lossless. Otherwise empty.
std::string lossless_encoder_of(const VideoStream& video);

class Encoder {
 public:
  // `name` is an encoder's, or a codec's for FFmpeg's first encoder of it. Throws `io` if it has
  // none.
  Encoder(const std::string& name, const VideoStream& source);

  const std::string& name() const { return name_; }
  bool is_lossless() const { return is_lossless_; }
  bool is_jpeg() const;
  bool is_h26x() const;
  // Whether its own stream has colour tags, an ICC profile, and a field order.
  bool has_tags() const;
  bool has_profile() const;
  bool has_fields() const;

  // Its format that loses the least of `wanted`, for frames of that size in that many fields.
  PixelFormat nearest(const PixelFormat& wanted, Size size, int64_t fields) const;
  // For the output's stream 0. `pixel_rate` is the pixels of a second. `first_field` is the first
  // row of the earlier field, if the frames are interlaced.
  Words arguments(const PixelFormat& format, const Hdr& hdr, double pixel_rate,
                  std::optional<int64_t> first_field) const;

 private:
  Words quality(const PixelFormat& format, double pixel_rate) const;

  std::string name_;
  bool is_lossless_ = false;
  std::vector<PixelFormat> formats_;
};

}  // namespace keel::vision
