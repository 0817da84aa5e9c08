#include "vision/image/foreign.h"

#include "vision/bytes.h"
#include "vision/image/heif.h"
#include "vision/text.h"
#include "vision/video/ffmpeg.h"

namespace keel::vision {
namespace {

Recipe recipe_for(const char* demuxer) { return {demuxer, "[0:v]" + rgb_filters()}; }

Recipe webp_recipe(std::string_view bytes) {
  constexpr size_t kHeaderBytes = 8;
  Recipe recipe = recipe_for("webp_pipe");
  for (size_t at = 12, size = 0; at + kHeaderBytes <= bytes.size();
       at += kHeaderBytes + size + size % 2) {
    size = number_at(bytes, at + 4, 4, /*is_big_endian=*/false);
    const std::string_view name = bytes.substr(at, 4);
    const std::string_view data = bytes.substr(at + kHeaderBytes, size);
    if (name == "ICCP") recipe.icc = data;
    if (name == "XMP ") recipe.metadata.xmp = data;
    if (name == "EXIF")
      recipe.metadata.exif = data.substr(data.starts_with(kExifPrefix) ? kExifPrefix.size() : 0);
  }
  return recipe;
}

// EXIF has the form of a TIFF file.
Recipe tiff_recipe(std::string bytes) {
  // FFmpeg would take its YCbCr for video's, whose range is narrower.
  Recipe recipe{"tiff_pipe", "[0:v]setrange=full," + rgb_filters()};
  recipe.metadata.exif = std::move(bytes);
  recipe.icc = recipe.metadata.profile();
  if (recipe.metadata.has_second_page())
    fail(KEEL_INVALID_INPUT, "it has several pages, where one image is needed");
  // FFmpeg gives a blank picture for one, and no error.
  if (recipe.metadata.has_jpeg_strips())
    fail(KEEL_INVALID_INPUT, "FFmpeg cannot decode a TIFF that is compressed as JPEG; convert it");
  return recipe;
}

Recipe recipe_of(const std::string& path, Contents::Format format) {
  constexpr size_t kMostBytes = size_t{1} << 31;
  if (format == Contents::Format::Bmp) return recipe_for("bmp_pipe");
  std::string bytes = read_file(path, kMostBytes);
  if (format == Contents::Format::Webp) return webp_recipe(bytes);
  return format == Contents::Format::Tiff ? tiff_recipe(std::move(bytes))
                                          : heif_recipe(path, bytes);
}

}  // namespace

std::string rgb_filters() {
  return format("scale={},format=rgb24|rgba|rgb48be|rgba64be", kScaleFlags);
}

Decoded decode_foreign(const std::string& path, Contents::Format format) {
  Recipe recipe = recipe_of(path, format);
  // Each tile has a decoder, and files are read side by side.
  Words words{"-nostdin", "-noautorotate", "-threads",
              "1",        "-max_pixels",   std::to_string(kMostPixels)};
  append(words, recipe.options);
  append(words,
         {"-f", recipe.demuxer, "-i", as_url(path), "-filter_complex", recipe.filters, "-frames:v",
          "1", "-c:v", "png", "-compression_level", "0", "-f", "image2pipe", "pipe:1"});
  const auto process = start_ffmpeg("ffmpeg", words);
  std::string png = process->read_all();
  const bool has_succeeded = process->wait() && !png.empty();
  const std::string complaints = process->complaints();
  if (!has_succeeded || !complaints.empty())
    fail(KEEL_INVALID_INPUT, "FFmpeg cannot decode it: {}",
         complaints.empty() ? "it gives no picture" : complaints);
  Picture picture = decode_png(os::open_memory(png).get()).picture;
  // A lossless WebP has alpha, whether it was made with any or not.
  if (!has_transparency(picture.pixels))
    picture.pixels = converted(picture.pixels, picture.pixels.dtype(), 3);
  // PNG's colour chunks would only repeat FFmpeg's guesses.
  picture.profile = {recipe.icc.empty() ? picture.profile.icc : recipe.icc, {}};
  picture.losses = std::move(recipe.losses);
  return {std::move(picture), std::move(recipe.metadata)};
}

}  // namespace keel::vision
