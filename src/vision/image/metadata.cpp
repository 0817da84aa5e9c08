#include "vision/image/metadata.h"

#include <optional>

#include "vision/bytes.h"
#include "vision/image/pixels.h"

namespace keel::vision {
namespace {

enum Tag : uint16_t {
  kInteroperabilityIndex = 0x1,
  kSubfileType = 0xfe,
  kCompression = 0x103,
  kOrientation = 0x112,
  kExifDirectory = 0x8769,
  kProfile = 0x8773,
  kInteroperabilityDirectory = 0xa005,
};

constexpr size_t kTagBytes = 12;

// The value of the last tag. Those before it lead to its directory from that whose offset is at
// `link`.
std::optional<size_t> value_at(std::string_view exif, std::initializer_list<Tag> tags,
                               size_t link = 4) {
  constexpr size_t kText = 2;
  constexpr size_t kShort = 3;
  const auto number = [&](size_t at, size_t bytes) {
    return number_at(exif, at, bytes, exif.starts_with('M'));
  };
  size_t value = number(link, 4);
  for (const Tag tag : tags) {
    size_t entry = value + 2;
    const size_t end = entry + number(value, 2) * kTagBytes;
    while (entry < end && number(entry, 2) != tag) entry += kTagBytes;
    if (entry == end) return std::nullopt;
    const size_t type = number(entry + 2, 2);
    value =
        type == kText ? number_at(exif, entry + 8, 4) : number(entry + 8, type == kShort ? 2 : 4);
  }
  return value;
}

// It is an attribute or an element.
size_t orientation_in(std::string_view xmp) {
  constexpr std::string_view kName = "tiff:Orientation";
  const size_t name = xmp.find(kName);
  if (name == std::string_view::npos) return 1;
  return number_at(xmp,
                   std::min(xmp.find_first_not_of("=>\"' \t\r\n", name + kName.size()), xmp.size()),
                   1) -
         '0';
}

}  // namespace

Tensor Metadata::upright(const Tensor& stored) const {
  const size_t orientation = value_at(exif, {kOrientation}).value_or(orientation_in(xmp));
  if (orientation < 2 || orientation > 8) return stored;
  const Shape shape = stored.shape();
  const int64_t bytes = pixel_bytes(stored);
  const bool is_turned = orientation > 4;
  const bool flips_rows =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool flips_columns = orientation == 2 || orientation == 3 || orientation > 6;
  const int64_t row_step = (flips_rows ? -1 : 1) * shape[1] * bytes;
  const int64_t column_step = flips_columns ? -bytes : bytes;
  const uint8_t* corner = stored.data<uint8_t>().data() -
                          std::min<int64_t>(row_step, 0) * (shape[0] - 1) -
                          std::min<int64_t>(column_step, 0) * (shape[1] - 1);

  const int64_t height = shape[is_turned ? 1 : 0];
  const int64_t width = shape[is_turned ? 0 : 1];
  const auto [down, across] =
      is_turned ? std::pair(column_step, row_step) : std::pair(row_step, column_step);
  Tensor image = Tensor::zeros(stored.dtype(), {height, width, shape[2]});
  uint8_t* to = image.data<uint8_t>().data();
  for (int64_t y = 0; y < height; ++y)
    for (int64_t x = 0; x < width; ++x)
      for (int64_t i = 0; i < bytes; ++i) *to++ = corner[y * down + x * across + i];
  return image;
}

bool Metadata::has_second_page() const {
  constexpr size_t kReduced = 1;
  const bool is_big_endian = exif.starts_with('M');
  const size_t first = number_at(exif, 4, 4, is_big_endian);
  const size_t link = first + 2 + number_at(exif, first, 2, is_big_endian) * kTagBytes;
  return number_at(exif, link, 4) != 0 &&
         (value_at(exif, {kSubfileType}, link).value_or(0) & kReduced) == 0;
}

bool Metadata::has_jpeg_strips() const {
  constexpr size_t kOldJpeg = 6;
  constexpr size_t kJpeg = 7;
  const std::optional<size_t> compression = value_at(exif, {kCompression});
  return compression == kOldJpeg || compression == kJpeg;
}

// A profile starts with its size.
std::string Metadata::profile() const {
  const size_t at = std::min(value_at(exif, {kProfile}).value_or(exif.size()), exif.size());
  return exif.substr(at, number_at(exif, at, 4));
}

bool Metadata::names_adobe_rgb() const {
  // The value is this text and its closing zero.
  return value_at(exif, {kExifDirectory, kInteroperabilityDirectory, kInteroperabilityIndex}) ==
         number_at("R03", 0, 3) << 8;
}

}  // namespace keel::vision
