// Tells pictures from videos, by their files' contents and names.
#pragma once

#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>

namespace keel::vision {

struct Contents {
  enum class Format : uint8_t { Jpeg, Png, Webp, Tiff, Bmp, Heif, Other };

  // Whether Keel decodes that format without FFmpeg.
  bool is_native() const { return format <= Format::Png; }

  Format format = Format::Other;
  // It is neither one image, nor a file that is named as one.
  bool is_video = false;
  // FFmpeg's name for the format, if it is a run of pictures, or an animated PNG.
  std::string demuxer;
  // Images that belong to a JPEG's first, and are no frames.
  bool has_companions = false;
  // How often an animated PNG or GIF is shown. 0 is for ever.
  std::optional<int64_t> plays;
};

// It decodes nothing, and leaves damage for the decoder to find.
Contents contents_of(const std::string& path);
Contents contents_of(std::FILE* file, const std::string& name);

bool is_jpeg_ending(const std::string& ending);
bool has_jpeg_name(const std::string& path);
// That of a JPEG or a PNG.
bool has_image_name(const std::string& path);
// That of any picture that Keel or FFmpeg may read.
bool has_picture_name(const std::string& path);
bool has_video_name(const std::string& path);

}  // namespace keel::vision
