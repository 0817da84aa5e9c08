// Inputs that are no files: addresses, cameras and standard input.
#pragma once

#include "vision/image/picture.h"
#include "vision/video/ffmpeg.h"

namespace keel::vision {

struct Source {
  enum class Kind : uint8_t { Address, Camera, StandardInput };

  // Null for a path, as is any word that names a file or a folder. For "-" it reads enough of
  // standard input to tell a picture from a video.
  static std::optional<Source> named(const std::string& word);

  // For its result in a folder.
  std::string file_name() const;
  // Only if it is one.
  Picture picture() const;
  // Whether a server says that it has a file of some size.
  bool has_size() const;
  // Starts either program on it, with `input` before that and `output` after. An address may open
  // no file, and the others nothing on the network.
  std::unique_ptr<Ffmpeg> open(const std::string& program, Words input, const Words& output) const;
  // FFmpeg's words about it, with no secret of its address.
  std::string censored(std::string complaints) const;

  Kind kind = Kind::Address;
  std::string location;  // As FFmpeg takes it. It may have a password.
  std::string name;      // As it is shown.
  bool is_picture = false;
  std::string demuxer;  // If FFmpeg is not to find it.
  std::string head;     // What has been read of standard input.
};

// With "***" for the passwords, tokens and keys of each address in the text.
std::string without_secrets(std::string_view text);

}  // namespace keel::vision
