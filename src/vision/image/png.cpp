#include <png.h>

#include <functional>

#include "vision/image/codecs.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

// Not libpng's simplified reader, which takes 16-bit samples for linear light and brightens them.
class Reader {
 public:
  Reader() : png(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, on_warning)) {
    if (!png) throw std::bad_alloc();
    info = png_create_info_struct(png);
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }

  // libpng leaves a failed call by a jump, so `calls` must hold nothing that has a destructor.
  void run(const std::function<void()>& calls) {
    if (setjmp(png_jmpbuf(png)) != 0)
      fail(KEEL_INVALID_INPUT, "it is a damaged or incomplete PNG: {}", message_);
    calls();
  }

  png_structp png;
  png_infop info = nullptr;

 private:
  static void on_error(png_structp failed, const char* message) {
    auto& reader = *static_cast<Reader*>(png_get_error_ptr(failed));
    std::snprintf(reader.message_, sizeof reader.message_, "%s", message);
    png_longjmp(failed, 1);
  }
  static void on_warning(png_structp, const char*) {}

  char message_[200]{};
};

}  // namespace

Decoded decode_png(std::FILE* file, bool with_alpha) {
  Reader reader;
  png_structp png = reader.png;
  png_infop info = reader.info;
  reader.run([&] {
    png_init_io(png, file);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_read_info(png, info);
  });
  const int64_t width = png_get_image_width(png, info);
  const int64_t height = png_get_image_height(png, info);
  require_pixels({width, height});
  int passes = 1;
  reader.run([&] {
    png_set_expand(png);
    png_set_scale_16(png);
    png_set_gray_to_rgb(png);
    if (!with_alpha) png_set_strip_alpha(png);
    passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
  });
  const int64_t channels = png_get_channels(png, info);
  Decoded decoded{Tensor::zeros(KEEL_UINT8, {height, width, channels}), ""};
  uint8_t* const pixels = decoded.pixels.data<uint8_t>().data();
  reader.run([&] {
    for (int64_t row = 0; row < passes * height; ++row)
      png_read_row(png, pixels + row % height * width * channels, nullptr);
    png_read_end(png, info);
  });
  png_bytep exif = nullptr;
  if (png_uint_32 size = 0; png_get_eXIf_1(png, info, &size, &exif) != 0)
    decoded.exif.assign(reinterpret_cast<char*>(exif), size);
  return decoded;
}

std::string encode_png(const Tensor& image) {
  const Shape shape = image.shape();
  png_image header{.version = PNG_IMAGE_VERSION,
                   .width = static_cast<png_uint_32>(shape[1]),
                   .height = static_cast<png_uint_32>(shape[0]),
                   .format = shape[2] == 4 ? PNG_FORMAT_RGBA : PNG_FORMAT_RGB};
  // Its own bound is counted in 32 bits.
  png_alloc_size_t size = image.data<uint8_t>().size() / 4 * 5 + 2 * shape[0] + 4096;
  const auto bytes = std::make_unique_for_overwrite<char[]>(size);
  if (!png_image_write_to_memory(&header, bytes.get(), &size, 0, image.data<uint8_t>().data(), 0,
                                 nullptr))
    fail(KEEL_INVALID_INPUT, "cannot make a PNG of {}x{} pixels: {}", shape[1], shape[0],
         header.message);
  return {bytes.get(), size};
}

}  // namespace keel::vision
