// The kinds of video file that Keel writes, and what each can hold.
#pragma once

#include "vision/video/stream.h"

namespace keel::vision {

struct Container {
  enum Trait : uint8_t {
    kRegular = 1,  // It has a frame at every tick.
    kTagged = 2,   // It has colour tags, whatever the codec.
    kFields = 4,   // It has a field order, whatever the codec.
    kSilent = 8,
    kAnyCodec = 16,
    kBoxes = 32,  // It is of MP4's family.
    kHevc = 64,   // It can hold that codec.
  };

  // By the name's ending. Null if Keel writes no such file for that source.
  static const Container* find(const std::string& path, const std::string& source);
  // Throws `invalid_input` in place of that.
  static const Container& of(const std::string& path, const VideoStream& source);

  bool is(Trait trait) const { return (traits & trait) != 0; }
  // By its name and by its content, so that this can hold whatever the source has.
  bool is_that_of(const VideoStream& source) const;
  // The arguments that choose this container, and bring the other streams over from input 1.
  // `factor` is that of the frame rate.
  Words arguments(const VideoStream& source, int64_t factor, Losses& losses) const;

  // Lists have a space after each word.
  std::string_view extensions;
  std::string_view muxer;
  unsigned traits;
  const char* codec;
  const char* deep_codec;   // For more than 10 bits.
  const char* alpha_codec;  // For transparency, or more than 12 bits.
  std::string_view sound;   // Codecs that it takes as they are. Others are converted.
  const char* subtitles;    // The codec for those that are text.

 private:
  // "copy", an encoder, or "" for FFmpeg's choice. Null if the track has no place.
  const char* codec_for(const VideoStream::Track& track, const VideoStream& source) const;
};

}  // namespace keel::vision
