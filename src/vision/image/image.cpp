#include "vision/image/image.h"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "vision/image/codecs.h"
#include "vision/os.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

enum class Format : uint8_t { Jpeg, Png, Other };

Format format_of(std::FILE* file) {
  std::string start(4, '\0');
  start.resize(std::fread(start.data(), 1, start.size(), file));
  std::fseek(file, 0, SEEK_SET);
  if (start.starts_with("\xff\xd8\xff")) return Format::Jpeg;
  return start == "\x89PNG" ? Format::Png : Format::Other;
}

// From 1, which is upright, to 8. A tag that is missing or damaged counts as 1.
size_t orientation_in(std::string_view exif) {
  constexpr size_t kOrientationTag = 0x112;
  constexpr size_t kEntryBytes = 12;
  const auto number = [&](size_t at, size_t bytes) {
    size_t value = 0;
    for (size_t i = 0; i < bytes && at + bytes <= exif.size(); ++i)
      value = value << 8 | static_cast<uint8_t>(exif[at + (exif[0] == 'M' ? i : bytes - 1 - i)]);
    return value;
  };
  const size_t directory = number(4, 4);
  for (size_t i = 0; i < number(directory, 2); ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    const size_t value = number(entry + 8, 2);
    if (number(entry, 2) == kOrientationTag && value >= 1 && value <= 8) return value;
  }
  return 1;
}

Tensor upright(const Tensor& stored, size_t orientation) {
  if (orientation == 1) return stored;
  const Shape shape = stored.shape();
  const int64_t channels = shape[2];
  const bool is_turned = orientation > 4;
  const bool flips_rows =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool flips_columns = orientation == 2 || orientation == 3 || orientation > 6;
  const int64_t row_step = (flips_rows ? -1 : 1) * shape[1] * channels;
  const int64_t column_step = flips_columns ? -channels : channels;
  const uint8_t* corner = stored.data<uint8_t>().data() -
                          std::min<int64_t>(row_step, 0) * (shape[0] - 1) -
                          std::min<int64_t>(column_step, 0) * (shape[1] - 1);

  const int64_t height = shape[is_turned ? 1 : 0];
  const int64_t width = shape[is_turned ? 0 : 1];
  const auto [down, across] =
      is_turned ? std::pair(column_step, row_step) : std::pair(row_step, column_step);
  Tensor image = Tensor::zeros(KEEL_UINT8, {height, width, channels});
  uint8_t* to = image.data<uint8_t>().data();
  for (int64_t y = 0; y < height; ++y)
    for (int64_t x = 0; x < width; ++x)
      for (int64_t c = 0; c < channels; ++c) *to++ = corner[y * down + x * across + c];
  return image;
}

Tensor read(const std::string& path, bool with_alpha) {
  const os::File file = os::open_file(path);
  try {
    const Format found = format_of(file.get());
    if (found == Format::Other) fail(KEEL_INVALID_INPUT, "it is not a JPEG or PNG image");
    const Decoded decoded =
        found == Format::Jpeg ? decode_jpeg(file.get()) : decode_png(file.get(), with_alpha);
    return upright(decoded.pixels, orientation_in(decoded.exif));
  } catch (const Error& error) {
    fail(error.code(), "\"{}\": {}", path, error.what());
  }
}

bool has_jpeg_name(const std::string& path) {
  return is_among(extension_of(path), {".jpg", ".jpeg", ".jpe", ".jfif"});
}

}  // namespace

Size size_of_image(const Tensor& image, keel_dtype dtype, int64_t most_channels) {
  const Shape shape = image.shape();
  if (image.is_on_device() || image.dtype() != dtype || shape.size() != 3 || shape[0] == 0 ||
      shape[1] == 0 || shape[2] < 3 || shape[2] > most_channels)
    fail(KEEL_INVALID_INPUT, "an image must be {} [height, width, 3], on the host and not empty",
         keel_dtype_name(dtype));
  return {shape[1], shape[0]};
}

void require_pixels(Size size) {
  if (size.width > kMostPixels / std::max<int64_t>(size.height, 1))
    fail(KEEL_INVALID_INPUT, "{}x{} pixels are more than the limit of {}", size.width, size.height,
         kMostPixels);
}

Tensor read_image(const std::string& path) { return read(path, false); }
Tensor read_image_with_alpha(const std::string& path) { return read(path, true); }

bool is_image_file(const std::string& path) {
  return format_of(os::open_file(path).get()) != Format::Other;
}

void require_image_name(const std::string& path) {
  if (!has_jpeg_name(path) && extension_of(path) != ".png")
    fail(KEEL_INVALID_INPUT, "cannot write \"{}\": an image's name must end in .png or .jpg", path);
}

void write_image(const Tensor& image, const std::string& path) {
  size_of_image(image, KEEL_UINT8, 4);
  require_image_name(path);
  os::write_file(path, has_jpeg_name(path) ? encode_jpeg(image) : encode_png(image));
}

bool has_video_name(const std::string& path) {
  return is_among(extension_of(path),
                  {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg",
                   ".mpeg", ".wmv", ".flv", ".y4m", ".nut", ".3gp", ".ogv", ".mxf", ".gif"});
}

std::vector<std::string> images_in(const std::string& folder, bool with_videos) {
  std::vector<std::string> paths;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string path = entry.path();
    // Formats that Keel lacks are listed too, so that they are reported and not passed over.
    const bool is_picture =
        has_jpeg_name(path) || (with_videos && has_video_name(path)) ||
        is_among(extension_of(path), {".png", ".webp", ".bmp", ".tif", ".tiff", ".heic", ".avif"});
    if (std::error_code ignored; is_picture && !entry.is_directory(ignored) &&
                                 !entry.path().filename().string().starts_with('.'))
      paths.push_back(path);
  }
  if (error) fail(KEEL_IO, "cannot read \"{}\": {}", folder, error.message());
  std::ranges::sort(paths);
  return paths;
}

}  // namespace keel::vision
