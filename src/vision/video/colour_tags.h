// The colour tags of a video that is written, and the filters that make its frames agree with them.
#pragma once

#include "vision/video/encoder.h"

namespace keel::vision {

class ColourTags {
 public:
  // For frames of that format and size. Unless the file `holds_tags`, they are those that its
  // readers will assume.
  ColourTags(const VideoStream& source, const Encoder& encoder, const PixelFormat& format,
             Size size, bool holds_tags);

  // Whether samples mean what they do in the source.
  bool are_those_of_source() const { return are_those_of_source_; }
  // From RGB, or else from samples that have these tags already.
  std::string filters(bool is_from_rgb, bool is_interlaced) const;
  // Empty if it is unknown.
  const std::string& range() const { return range_; }

 private:
  std::string matrix_;
  std::string range_;
  std::string primaries_;
  std::string transfer_;
  bool are_those_of_source_ = false;
};

}  // namespace keel::vision
