#include "vision/image/foreign.h"

#include "vision/bytes.h"
#include "vision/text.h"
#include "vision/video/ffmpeg.h"

namespace keel::vision {
namespace {

using namespace std::string_view_literals;
using Format = Contents::Format;

constexpr size_t kNone = std::string_view::npos;
constexpr size_t kMostBytes = size_t{1} << 31;

// What Keel reads of the file itself, as each release of FFmpeg follows other parts of it.
struct Notes {
  Metadata metadata;
  std::string icc;
  Losses losses;
};

Notes webp_notes(std::string_view bytes) {
  constexpr size_t kHeaderBytes = 8;
  Notes notes;
  for (size_t at = 12, size = 0; at + kHeaderBytes <= bytes.size();
       at += kHeaderBytes + size + size % 2) {
    size = number_at(bytes, at + 4, 4, /*is_big_endian=*/false);
    const std::string_view name = bytes.substr(at, 4);
    const std::string_view data = bytes.substr(at + kHeaderBytes, size);
    if (name == "ICCP") notes.icc = data;
    if (name == "XMP ") notes.metadata.xmp = data;
    if (name == "EXIF")
      notes.metadata.exif = data.substr(data.starts_with(kExifPrefix) ? kExifPrefix.size() : 0);
  }
  return notes;
}

// EXIF has the form of a TIFF file.
Notes tiff_notes(std::string bytes) {
  Notes notes{{std::move(bytes), ""}};
  if (notes.metadata.has_second_page())
    fail(KEEL_INVALID_INPUT, "it has several pages, where one image is needed");
  return notes;
}

// The boxes that describe a HEIF file's images.
std::string_view meta_box(std::string_view bytes) {
  for (size_t at = 0, size = 0; at + 8 <= bytes.size(); at += std::max<size_t>(size, 8)) {
    size = number_at(bytes, at, 4);
    if (size == 1) size = std::min(number_at(bytes, at + 8, 8), bytes.size());
    if (bytes.substr(at + 4, 4) == "meta") return bytes.substr(at, size);
  }
  return {};
}

// A picture is turned anticlockwise, and then mirrored. Those boxes decide, and not its EXIF.
Notes heif_notes(std::string_view bytes) {
  const std::string_view meta = meta_box(bytes);
  if (meta.find("\0\0grid"sv) != kNone)
    fail(KEEL_UNSUPPORTED,
         "it is made of tiles, which FFmpeg gives one by one; convert it to JPEG");
  const auto property = [&](std::string_view start) -> std::optional<size_t> {
    const size_t at = meta.find(start);
    return at == kNone ? std::nullopt : std::optional(number_at(meta, at + start.size(), 1));
  };
  const size_t turns = property("\0\0\0\tirot"sv).value_or(0) % 4;
  const std::optional<size_t> axis = property("\0\0\0\timir"sv);
  // As EXIF numbers them: not mirrored, top and bottom exchanged, and left and right exchanged.
  constexpr int kOrientations[3][4] = {{1, 8, 3, 6}, {4, 5, 2, 7}, {2, 7, 4, 5}};
  Notes notes;
  notes.metadata.xmp =
      format("tiff:Orientation={}", kOrientations[axis ? 1 + *axis % 2 : 0][turns]);
  if (meta.find("auxiliary:alpha") != kNone || meta.find("hevc:2015:auxid:1") != kNone)
    notes.losses.emplace_back("its transparency, which FFmpeg does not join to its colours");
  return notes;
}

}  // namespace

Decoded decode_foreign(const std::string& path, Format format) {
  Notes notes;
  const char* demuxer = "bmp_pipe";
  if (format == Format::Webp) {
    notes = webp_notes(read_file(path, kMostBytes));
    demuxer = "webp_pipe";
  } else if (format == Format::Tiff) {
    notes = tiff_notes(read_file(path, kMostBytes));
    demuxer = "tiff_pipe";
  } else if (format == Format::Heif) {
    notes = heif_notes(read_file(path, kMostBytes));
    demuxer = "mov";
  }
  const auto process = start_ffmpeg(
      "ffmpeg", {"-nostdin", "-noautorotate", "-max_pixels", std::to_string(kMostPixels), "-f",
                 demuxer, "-i", as_url(path), "-frames:v", "1", "-vf",
                 vision::format("scale={},format=rgb24|rgba|rgb48be|rgba64be", kScaleFlags), "-c:v",
                 "png", "-compression_level", "0", "-f", "image2pipe", "pipe:1"});
  std::string png = process->read_all();
  const bool has_succeeded = process->wait() && !png.empty();
  const std::string complaints = process->complaints();
  if (format == Format::Heif && mentions(complaints, {"moov atom not found", "decoder"}))
    fail(KEEL_UNSUPPORTED, "this FFmpeg cannot read it; AVIF needs 5.1, and HEIC 7.0: {}",
         complaints);
  if (!has_succeeded || !complaints.empty())
    fail(KEEL_INVALID_INPUT, "FFmpeg cannot decode it: {}",
         complaints.empty() ? "it gives no picture" : complaints);
  Picture picture = decode_png(os::open_memory(png).get()).picture;
  // PNG's colour chunks would only repeat FFmpeg's guesses.
  picture.profile = {notes.icc.empty() ? picture.profile.icc : notes.icc, {}};
  picture.losses = std::move(notes.losses);
  return {std::move(picture), std::move(notes.metadata)};
}

}  // namespace keel::vision
