#include <png.h>
#include <zlib.h>

#include <charconv>
#include <functional>

#include "vision/bytes.h"
#include "vision/files.h"
#include "vision/image/codecs.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

using namespace std::string_view_literals;

// libpng would check these against one another and drop those that it doubts, so it is told to
// hand them over as they are.
constexpr auto kColourChunks = "iCCP\0gAMA\0cHRM\0sRGB\0cICP\0mDCV\0cLLI\0"sv;
// About as much as a JPEG can hold.
constexpr size_t kMostIccBytes = 16'000'000;

// Not libpng's simplified interface, which takes 16-bit samples for linear light.
class Codec {
 public:
  enum class Direction : uint8_t { Read, Write };

  explicit Codec(Direction direction)
      : png((direction == Direction::Read ? png_create_read_struct : png_create_write_struct)(
            PNG_LIBPNG_VER_STRING, this, on_error, on_warning)),
        reads_(direction == Direction::Read) {
    if (!png) throw std::bad_alloc();
    info = png_create_info_struct(png);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  }
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  ~Codec() {
    reads_ ? png_destroy_read_struct(&png, &info, nullptr) : png_destroy_write_struct(&png, &info);
  }

  // libpng leaves a failed call by a jump, so `calls` must hold nothing that has a destructor.
  void run(const std::function<void()>& calls) {
    if (setjmp(png_jmpbuf(png)) != 0)
      fail(KEEL_INVALID_INPUT, "{}: {}",
           reads_ ? "it is a damaged or incomplete PNG" : "cannot make a PNG", message_);
    calls();
  }

  png_structp png;
  png_infop info = nullptr;

 private:
  static void on_error(png_structp failed, const char* message) {
    auto& codec = *static_cast<Codec*>(png_get_error_ptr(failed));
    std::snprintf(codec.message_, sizeof codec.message_, "%s", message);
    png_longjmp(failed, 1);
  }
  static void on_warning(png_structp, const char*) {}

  bool reads_;
  char message_[200]{};
};

const Bytef* bytes_of(std::string_view text) { return reinterpret_cast<const Bytef*>(text.data()); }

std::string deflated(std::string_view data) {
  uLongf size = compressBound(data.size());
  std::string bytes(size, '\0');
  if (compress(reinterpret_cast<Bytef*>(bytes.data()), &size, bytes_of(data), data.size()) != Z_OK)
    throw std::bad_alloc();
  bytes.resize(size);
  return bytes;
}

// An iCCP chunk has a name, a zero, a byte for the method, and the deflated profile.
std::optional<std::string> profile_in(std::string_view chunk) {
  chunk.remove_prefix(std::min(std::min(chunk.find('\0'), chunk.size()) + 2, chunk.size()));
  const auto icc = std::make_unique_for_overwrite<Bytef[]>(kMostIccBytes);
  uLongf size = kMostIccBytes;
  if (uncompress(icc.get(), &size, bytes_of(chunk), chunk.size()) != Z_OK) return std::nullopt;
  return std::string(icc.get(), icc.get() + size);
}

void read_profile(const Codec& reader, Picture& picture) {
  png_unknown_chunkp chunks = nullptr;
  const int count = png_get_unknown_chunks(reader.png, reader.info, &chunks);
  for (const png_unknown_chunk& chunk : std::span(chunks, count))
    picture.profile.chunks.try_emplace(reinterpret_cast<const char*>(chunk.name), chunk.data,
                                       chunk.data + chunk.size);
  if (const auto chunk = picture.profile.chunks.extract("iCCP")) {
    picture.profile.icc = profile_in(chunk.mapped()).value_or("");
    if (picture.profile.icc.empty())
      picture.losses.emplace_back("its colour profile, which is damaged");
  }
}

// ImageMagick's form: a line for the name, one for the length, and then lines of hexadecimal.
std::string raw_profile_in(std::string_view text) {
  const std::vector<std::string> lines = split(trimmed(text), "\n");
  std::string bytes;
  for (size_t line = 2; line < lines.size(); ++line)
    for (size_t at = 0; at + 2 <= lines[line].size(); at += 2) {
      uint8_t byte = 0;
      std::from_chars(&lines[line][at], &lines[line][at + 2], byte, 16);
      bytes += static_cast<char>(byte);
    }
  return bytes;
}

Metadata read_metadata(const Codec& reader) {
  Metadata metadata;
  png_bytep exif = nullptr;
  if (png_uint_32 size = 0; png_get_eXIf_1(reader.png, reader.info, &size, &exif) != 0)
    metadata.exif.assign(exif, exif + size);
  png_textp texts = nullptr;
  const int count = png_get_text(reader.png, reader.info, &texts, nullptr);
  for (const png_text& text : std::span(texts, count)) {
    if (text.key == "XML:com.adobe.xmp"sv) metadata.xmp = text.text;
    if (text.key == "Raw profile type xmp"sv) metadata.xmp = raw_profile_in(text.text);
    if (is_among(text.key, {"Raw profile type exif", "Raw profile type APP1"}) &&
        metadata.exif.empty())
      metadata.exif = raw_profile_in(text.text);
  }
  if (metadata.exif.starts_with(kExifPrefix)) metadata.exif.erase(0, kExifPrefix.size());
  return metadata;
}

class PngEncoder final : public PictureEncoder {
 public:
  PngEncoder(std::FILE* file, const Tensor& first, int64_t height, const ColourProfile& profile,
             bool compresses)
      : rows_left_(height), is_grey_(profile.is_for_grey()) {
    const int64_t width = size_of_pixels(first).width;
    const int colours = (is_grey_ ? 0 : PNG_COLOR_MASK_COLOR) |
                        (channels_of(first) == 4 ? PNG_COLOR_MASK_ALPHA : 0);
    std::string chunks;
    if (!profile.icc.empty())
      chunks = png_chunk("iCCP", std::string("ICC profile\0\0"sv) + deflated(profile.icc));
    for (const auto& [name, data] : profile.chunks) chunks += png_chunk(name, data);
    png_structp png = writer_.png;
    writer_.run([&] {
      png_init_io(png, file);
      png_set_IHDR(png, writer_.info, static_cast<png_uint_32>(width),
                   static_cast<png_uint_32>(height), is_deep(first) ? 16 : 8, colours,
                   PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_BASE, PNG_FILTER_TYPE_BASE);
      if (!compresses) {
        png_set_filter(png, PNG_FILTER_TYPE_BASE, PNG_FILTER_NONE);
        png_set_compression_level(png, Z_NO_COMPRESSION);
      }
      png_write_info(png, writer_.info);
      std::fwrite(chunks.data(), 1, chunks.size(), file);
      png_set_swap(png);
    });
  }

  void write(const Tensor& rows) override {
    const Size size = size_of_pixels(rows);
    const int64_t channels = channels_of(rows);
    const int64_t sample_bytes = is_deep(rows) ? 2 : 1;
    const int64_t row_bytes = size.width * channels * sample_bytes;
    std::vector<uint8_t> grey(is_grey_ ? row_bytes : 0);
    rows_left_ -= size.height;
    writer_.run([&] {
      for (int64_t y = 0; y < size.height; ++y) {
        const uint8_t* row = &rows.data<uint8_t>()[y * row_bytes];
        // Blue is the grey, and is followed by any alpha.
        for (int64_t x = 0, kept = (channels - 2) * sample_bytes; is_grey_ && x < size.width; ++x)
          std::copy_n(row + (x * channels + 2) * sample_bytes, kept, &grey[x * kept]);
        png_write_row(writer_.png, is_grey_ ? grey.data() : row);
      }
      if (rows_left_ == 0) png_write_end(writer_.png, nullptr);
    });
  }

 private:
  Codec writer_{Codec::Direction::Write};
  int64_t rows_left_;
  bool is_grey_;
};

}  // namespace

Decoded decode_png(std::FILE* file) {
  Codec reader(Codec::Direction::Read);
  png_structp png = reader.png;
  png_infop info = reader.info;
  reader.run([&] {
    png_init_io(png, file);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_ALWAYS, bytes_of(kColourChunks),
                                kColourChunks.size() / 5);
    png_read_info(png, info);
  });
  const int64_t width = png_get_image_width(png, info);
  const int64_t height = png_get_image_height(png, info);
  require_pixels({width, height});
  int passes = 1;
  reader.run([&] {
    png_set_expand(png);
    png_set_swap(png);
    png_set_gray_to_rgb(png);
    passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
  });
  Picture picture{Tensor::zeros(png_get_bit_depth(png, info) == 16 ? KEEL_UINT16 : KEEL_UINT8,
                                {height, width, png_get_channels(png, info)}),
                  {},
                  {}};
  read_profile(reader, picture);
  uint8_t* const pixels = picture.pixels.data<uint8_t>().data();
  const int64_t row_bytes = width * pixel_bytes(picture.pixels);
  reader.run([&] {
    for (int64_t row = 0; row < passes * height; ++row)
      png_read_row(png, pixels + row % height * row_bytes, nullptr);
    png_read_end(png, info);
  });
  return {picture, read_metadata(reader)};
}

std::string png_chunk(std::string_view name, std::string_view data) {
  const std::string body = std::string(name) + std::string(data);
  return big_endian(data.size(), 4) + body + big_endian(crc32_z(0, bytes_of(body), body.size()), 4);
}

std::unique_ptr<PictureEncoder> start_png(std::FILE* file, const Tensor& first, int64_t height,
                                          const ColourProfile& profile, bool compresses) {
  return std::make_unique<PngEncoder>(file, first, height, profile, compresses);
}

}  // namespace keel::vision
