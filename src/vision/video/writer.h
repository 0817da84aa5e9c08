#pragma once

#include "vision/video/colour_tags.h"
#include "vision/video/container.h"
#include "vision/video/reader.h"

namespace keel::vision {

// Writes new frames for a video, with all else of it that the new file can hold. The file takes its
// name only at `finish`.
class VideoWriter {
 public:
  struct Options {
    std::string codec;   // FFmpeg's name for an encoder or a codec. Empty to leave the choice.
    int64_t factor = 1;  // Of the source's frame rate.
    bool is_transparent = false;  // Whether any pixel of the source is.
    bool adds_colour = false;  // To some frames. Otherwise the first shows whether grey stays so.
  };

  VideoWriter(VideoStream source, const std::string& path, Options options);

  // How to read the source, so that nothing that is to be kept is lost.
  const VideoReader::Format& source_format() const { return source_format_; }
  // Takes pictures as a VideoReader gives them. Times ascend, and all have one size and type.
  void write(const Frame& frame);
  Losses finish();
  int64_t frames_written() const { return frames_written_; }

 private:
  // How frames reach FFmpeg.
  enum class Transport : uint8_t { Rgb, Samples, Png };

  // Throws `io` if FFmpeg cannot read what it has written.
  VideoStream result() const;
  std::string chosen_codec() const;
  PixelFormat format_for(Size size, bool is_grey) const;
  std::string filters(const ColourTags& tags) const;
  // How many frames are written for each of the source's.
  int64_t multiple() const;
  Words timing(bool is_regular) const;
  void start(const Frame& first);
  void send(const Frame& frame);
  [[noreturn]] void give_up();

  VideoStream source_;
  std::string path_;
  Options options_;
  const Container& container_;
  PendingFile pending_;
  Encoder encoder_;
  bool interlaces_ = false;  // Otherwise each field of the source becomes a frame.
  VideoReader::Format source_format_;

  Transport transport_ = Transport::Rgb;
  std::unique_ptr<Ffmpeg> process_;
  std::optional<Frame> first_field_;
  double first_seconds_ = 0;
  int64_t frames_written_ = 0;
  Losses losses_;
};

}  // namespace keel::vision
