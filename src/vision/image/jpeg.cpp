#include <csetjmp>
#include <cstdio>
// These need the one above.
#include <jerror.h>
#include <jpeglib.h>

#include <functional>

#include "vision/image/codecs.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

constexpr int kQuality = 92;
// Each scan of a progressive file is a pass over all of it.
constexpr int kMostScans = 256;

// libjpeg leaves a failed call by a jump, which is turned into an exception here.
class Guard : public jpeg_error_mgr {
 public:
  Guard() : jpeg_error_mgr() {
    jpeg_std_error(this);
    error_exit = [](j_common_ptr codec) {
      auto& guard = *static_cast<Guard*>(codec->err);
      guard.format_message(codec, guard.message_);
      std::longjmp(guard.back_, 1);
    };
    // It would fill in what is missing with grey. Its other warnings are of harmless quirks.
    emit_message = [](j_common_ptr codec, int) {
      const int code = codec->err->msg_code;
      if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
          code == JWRN_MUST_RESYNC)
        codec->err->error_exit(codec);
    };
  }

  // `calls` must hold nothing that has a destructor.
  void run(const std::function<void()>& calls) {
    if (setjmp(back_) != 0)
      fail(msg_code == JERR_OUT_OF_MEMORY ? KEEL_OUT_OF_MEMORY : KEEL_INVALID_INPUT, "{}",
           message_);
    calls();
  }

 private:
  std::jmp_buf back_{};
  char message_[JMSG_LENGTH_MAX]{};
};

template <typename Codec>
struct Owned : Codec {
  explicit Owned(Guard& guard) : Codec() { this->err = &guard; }
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { jpeg_destroy(reinterpret_cast<j_common_ptr>(static_cast<Codec*>(this))); }
};

void limit_scans(j_common_ptr codec) {
  if (reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number > kMostScans)
    ERREXIT(codec, JERR_BAD_PROG_SCRIPT);
}

// Adobe's programs store inks inverted, and all others follow them.
void inks_to_rgb(const std::vector<uint8_t>& inks, uint8_t* rgb) {
  for (size_t pixel = 0; pixel < inks.size(); pixel += 4)
    for (size_t c = 0; c < 3; ++c) *rgb++ = (inks[pixel + c] * inks[pixel + 3] + 127) / 255;
}

}  // namespace

Decoded decode_jpeg(std::FILE* file) {
  constexpr std::string_view kExif("Exif\0\0", 6);
  Guard guard;
  jpeg_progress_mgr monitor{limit_scans};
  Owned<jpeg_decompress_struct> codec(guard);
  guard.run([&] {
    jpeg_create_decompress(&codec);
    codec.progress = &monitor;
    jpeg_stdio_src(&codec, file);
    jpeg_save_markers(&codec, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(&codec, TRUE);
  });
  const int64_t width = codec.image_width;
  require_pixels({width, codec.image_height});
  Decoded decoded{Tensor::zeros(KEEL_UINT8, {codec.image_height, width, 3}), ""};
  for (jpeg_saved_marker_ptr marker = codec.marker_list; marker; marker = marker->next)
    if (const std::string_view data(reinterpret_cast<char*>(marker->data), marker->data_length);
        data.starts_with(kExif) && decoded.exif.empty())
      decoded.exif = data.substr(kExif.size());

  const bool has_inks = codec.num_components == 4;
  codec.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  std::vector<uint8_t> inks(has_inks ? width * 4 : 0);
  uint8_t* const pixels = decoded.pixels.data<uint8_t>().data();
  guard.run([&] {
    jpeg_start_decompress(&codec);
    while (codec.output_scanline < codec.output_height) {
      uint8_t* const row = pixels + codec.output_scanline * width * 3;
      JSAMPROW target = has_inks ? inks.data() : row;
      jpeg_read_scanlines(&codec, &target, 1);
      inks_to_rgb(inks, row);
    }
  });
  return decoded;
}

std::string encode_jpeg(const Tensor& image) {
  const Shape shape = image.shape();
  uint8_t* const pixels = image.data<uint8_t>().data();
  // The stream always knows its buffer, which libjpeg's own does not tell after a failure.
  char* bytes = nullptr;
  size_t size = 0;
  const auto release = [&](std::FILE* stream) {
    std::fclose(stream);
    std::free(bytes);
  };
  const std::unique_ptr<std::FILE, decltype(release)> stream(open_memstream(&bytes, &size),
                                                             release);
  if (!stream) throw std::bad_alloc();
  Guard guard;
  Owned<jpeg_compress_struct> codec(guard);
  guard.run([&] {
    jpeg_create_compress(&codec);
    jpeg_stdio_dest(&codec, stream.get());
    codec.image_height = static_cast<JDIMENSION>(shape[0]);
    codec.image_width = static_cast<JDIMENSION>(shape[1]);
    codec.input_components = static_cast<int>(shape[2]);
    codec.in_color_space = shape[2] == 4 ? JCS_EXT_RGBX : JCS_RGB;
    jpeg_set_defaults(&codec);
    jpeg_set_quality(&codec, kQuality, TRUE);
    jpeg_start_compress(&codec, TRUE);
    while (codec.next_scanline < codec.image_height) {
      JSAMPROW row = pixels + codec.next_scanline * shape[1] * shape[2];
      jpeg_write_scanlines(&codec, &row, 1);
    }
    jpeg_finish_compress(&codec);
  });
  return {bytes, size};
}

}  // namespace keel::vision
