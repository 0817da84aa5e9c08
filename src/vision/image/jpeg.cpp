#include <csetjmp>
#include <cstdio>
// These need the one above.
#include <jerror.h>
#include <jpeglib.h>

#include <algorithm>
#include <functional>

#include "vision/files.h"
#include "vision/image/codecs.h"
#include "vision/image/inks.h"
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

// libjpeg-turbo's fast Huffman decoder runs only while 3 KiB are buffered, and its own source of a
// file buffers 4.
class FileSource : public jpeg_source_mgr {
 public:
  explicit FileSource(std::FILE* file) : jpeg_source_mgr(), file_(file) {
    init_source = term_source = [](j_decompress_ptr) {};
    resync_to_restart = jpeg_resync_to_restart;
    fill_input_buffer = [](j_decompress_ptr codec) -> boolean {
      auto& self = *static_cast<FileSource*>(codec->src);
      self.next_input_byte = self.buffer_.data();
      self.bytes_in_buffer = std::fread(self.buffer_.data(), 1, self.buffer_.size(), self.file_);
      if (self.bytes_in_buffer == 0) ERREXIT(codec, JWRN_JPEG_EOF);
      return TRUE;
    };
    skip_input_data = [](j_decompress_ptr codec, long count) {
      jpeg_source_mgr& self = *codec->src;
      auto left = static_cast<size_t>(std::max(count, 0L));
      for (; left > self.bytes_in_buffer; self.fill_input_buffer(codec))
        left -= self.bytes_in_buffer;
      self.next_input_byte += left;
      self.bytes_in_buffer -= left;
    };
  }

 private:
  std::FILE* file_;
  std::vector<JOCTET> buffer_ = std::vector<JOCTET>(1 << 16);
};

void limit_scans(j_common_ptr codec) {
  if (reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number > kMostScans)
    ERREXIT(codec, JERR_BAD_PROG_SCRIPT);
}

class JpegEncoder final : public PictureEncoder {
 public:
  JpegEncoder(std::FILE* file, Size size, const ColourProfile& profile) {
    guard_.run([&] {
      jpeg_create_compress(&codec_);
      jpeg_stdio_dest(&codec_, file);
      codec_.image_height = static_cast<JDIMENSION>(size.height);
      codec_.image_width = static_cast<JDIMENSION>(size.width);
      codec_.input_components = 3;
      codec_.in_color_space = JCS_RGB;
      jpeg_set_defaults(&codec_);
      if (profile.is_for_grey()) jpeg_set_colorspace(&codec_, JCS_GRAYSCALE);
      jpeg_set_quality(&codec_, kQuality, TRUE);
      jpeg_start_compress(&codec_, TRUE);
      if (!profile.icc.empty())
        jpeg_write_icc_profile(&codec_, reinterpret_cast<const JOCTET*>(profile.icc.data()),
                               static_cast<unsigned>(profile.icc.size()));
    });
  }

  void write(const Tensor& rows) override {
    const Tensor plain = converted(rows, KEEL_UINT8, 3);
    const Size size = size_of_pixels(plain);
    guard_.run([&] {
      for (int64_t y = 0; y < size.height; ++y) {
        JSAMPROW row = &plain.data<uint8_t>()[y * size.width * 3];
        jpeg_write_scanlines(&codec_, &row, 1);
      }
      if (codec_.next_scanline == codec_.image_height) jpeg_finish_compress(&codec_);
    });
  }

 private:
  Guard guard_;
  Owned<jpeg_compress_struct> codec_{guard_};
};

}  // namespace

Decoded decode_jpeg(std::FILE* file, const std::optional<Tensor>& pixels) {
  using namespace std::string_view_literals;
  constexpr auto kXmpPrefix = "http://ns.adobe.com/xap/1.0/\0"sv;
  Guard guard;
  jpeg_progress_mgr monitor{limit_scans};
  FileSource source(file);
  Owned<jpeg_decompress_struct> codec(guard);
  guard.run([&] {
    jpeg_create_decompress(&codec);
    codec.progress = &monitor;
    codec.src = &source;
    jpeg_save_markers(&codec, JPEG_APP0 + 1, 0xffff);
    jpeg_save_markers(&codec, JPEG_APP0 + 2, 0xffff);
    jpeg_read_header(&codec, TRUE);
  });
  const int64_t width = codec.image_width;
  require_pixels({width, codec.image_height});
  Decoded decoded{
      {pixels ? *pixels : Tensor::zeros(KEEL_UINT8, {codec.image_height, width, 3}), {}, {}}, {}};
  auto& [exif, xmp] = decoded.metadata;
  for (jpeg_saved_marker_ptr marker = codec.marker_list; marker; marker = marker->next) {
    const std::string_view data(reinterpret_cast<char*>(marker->data), marker->data_length);
    if (data.starts_with(kExifPrefix) && exif.empty()) exif = data.substr(kExifPrefix.size());
    if (data.starts_with(kXmpPrefix) && xmp.empty()) xmp = data;
  }
  JOCTET* icc = nullptr;
  unsigned icc_bytes = 0;
  guard.run([&] { jpeg_read_icc_profile(&codec, &icc, &icc_bytes); });
  const std::unique_ptr<JOCTET, void (*)(void*)> owned_icc(icc, std::free);
  decoded.picture.profile.icc.assign(icc, icc + icc_bytes);
  if (pixels) return decoded;

  const bool has_inks = codec.num_components == 4;
  codec.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  std::vector<uint8_t> inks(has_inks ? width * 4 : 0);
  const Inks press(has_inks ? decoded.picture.profile.icc : "");
  if (press.follows_profile()) decoded.picture.profile = srgb();
  uint8_t* const first = decoded.picture.pixels.data<uint8_t>().data();
  guard.run([&] {
    jpeg_start_decompress(&codec);
    while (codec.output_scanline < codec.output_height) {
      uint8_t* const row = first + codec.output_scanline * width * 3;
      JSAMPROW target = has_inks ? inks.data() : row;
      jpeg_read_scanlines(&codec, &target, 1);
      press.to_rgb(inks, row);
    }
  });
  return decoded;
}

std::unique_ptr<PictureEncoder> start_jpeg(std::FILE* file, const Tensor& first, int64_t height,
                                           const ColourProfile& profile) {
  return std::make_unique<JpegEncoder>(file, Size{size_of_pixels(first).width, height}, profile);
}

}  // namespace keel::vision
