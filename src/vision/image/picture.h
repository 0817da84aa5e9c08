// Pictures' files, with all that is kept from one to another.
#pragma once

#include "vision/image/contents.h"
#include "vision/image/pixels.h"
#include "vision/image/profile.h"

namespace keel::vision {

// What a written file lacks of its original, each as a phrase: "its colour profile".
using Losses = std::vector<std::string>;

struct Picture {
  Tensor pixels;  // Upright.
  ColourProfile profile;
  Losses losses;  // What its file has besides.
};

// Throws `invalid_input` for a file of several frames. What `gpu` does not take, the CPU decodes.
Picture read_picture(const std::string& path, const std::optional<JpegDecoder>& gpu = std::nullopt);
// The same for a file's bytes, which errors call `name`.
Picture decode_picture(std::span<char> bytes, const std::string& name);
Picture read_first_frame(const std::string& path, const Contents& contents,
                         const std::optional<JpegDecoder>& gpu = std::nullopt);
// With Keel's mark, and whole or not at all. Gives the picture's losses, and what the format adds.
Losses write_picture(const Picture& picture, const std::string& path);
// Throws `invalid_input` unless the name's ending is one that can be written.
void require_image_name(const std::string& path);

}  // namespace keel::vision
