#include "vision/image/contents.h"

#include <algorithm>

#include "vision/bytes.h"
#include "vision/files.h"
#include "vision/image/image.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

using namespace std::string_view_literals;

constexpr auto kJpegStart = "\xff\xd8\xff"sv;
constexpr auto kPngStart = "\x89PNG\r\n\x1a\n"sv;

std::string take(std::FILE* file, size_t count) {
  std::string bytes(count, '\0');
  bytes.resize(std::fread(bytes.data(), 1, count, file));
  return bytes;
}

struct JpegImage {
  std::string size;  // As the frame header has it.
  bool names_companions = false;
};

constexpr int kEndOfImage = 0xd9;

// To after the next marker that has a segment or ends the image. EOF if there is none.
int next_marker(std::FILE* file) {
  // Most follow at once, and the others after all of a scan's data.
  for (size_t count = 2;; count = 1 << 15) {
    const std::string bytes = take(file, count);
    if (bytes.size() < 2) return EOF;
    for (size_t at = 0; (at = bytes.find('\xff', at)) < bytes.size() - 1;) {
      const int code = static_cast<uint8_t>(bytes[++at]);
      if (code < 0xc0 || code == 0xff || (code >= 0xd0 && code < kEndOfImage)) continue;
      if (count > 2) std::fseek(file, static_cast<int64_t>(at + 1) - std::ssize(bytes), SEEK_CUR);
      return code;
    }
    std::ungetc(static_cast<uint8_t>(bytes.back()), file);
  }
}

// From after an image's first marker to after its last.
JpegImage pass_jpeg(std::FILE* file) {
  JpegImage image;
  for (int byte = 0; (byte = next_marker(file)) != EOF && byte != kEndOfImage;) {
    const std::string segment = take(file, std::max<size_t>(number_at(take(file, 2), 0, 2), 2) - 2);
    if (byte <= 0xc3 && !segment.empty()) image.size = segment.substr(1, 4);
    // CIPA's Multi-Picture Format, or Google's directory in XMP.
    if ((byte == 0xe2 && segment.starts_with("MPF\0"sv)) ||
        (byte == 0xe1 && segment.find("Container:Directory") != std::string::npos))
      image.names_companions = true;
  }
  return image;
}

Contents jpeg_contents(std::FILE* file, const std::string& path) {
  constexpr size_t kMostPadding = 4096;
  const JpegImage first = pass_jpeg(file);
  const std::string rest = take(file, kMostPadding);
  const size_t next = rest.find(kJpegStart);
  Contents contents{.format = Contents::Format::Jpeg};
  if (next == std::string::npos) return contents;
  std::fseek(file, static_cast<int64_t>(next + 2) - std::ssize(rest), SEEK_CUR);
  // Some cameras add a preview, and do not name it.
  contents.has_companions =
      first.names_companions || (has_jpeg_name(path) && pass_jpeg(file).size != first.size);
  if (!contents.has_companions) contents.demuxer = "mjpeg";
  return contents;
}

Contents png_contents(std::FILE* file) {
  constexpr size_t kChecksumBytes = 4;
  Contents contents{.format = Contents::Format::Png};
  for (std::string header; (header = take(file, 8)).size() == 8;) {
    size_t left = number_at(header, 0, 4) + kChecksumBytes;
    if (header.ends_with("acTL") && left == 8 + kChecksumBytes) {
      const std::string control = take(file, std::exchange(left, 0));
      if (number_at(control, 0, 4) > 1)
        return {.format = contents.format, .demuxer = "apng", .plays = number_at(control, 4, 4)};
    }
    std::fseek(file, static_cast<int64_t>(left), SEEK_CUR);
    if (header.ends_with("IEND")) break;
  }
  if (take(file, kPngStart.size()) == kPngStart) contents.demuxer = "png_pipe";
  return contents;
}

// Netscape's extension, which comes before the first frame, counts the repeats.
int64_t gif_plays(std::string_view start) {
  constexpr auto kExtension = "NETSCAPE2.0\3\1"sv;
  const size_t at = start.find(kExtension);
  if (at == std::string_view::npos) return 1;
  const auto repeats = static_cast<int64_t>(number_at(start, at + kExtension.size(), 2, false));
  return repeats == 0 ? 0 : repeats + 1;
}

// An animated WebP or AVIF is left for FFmpeg to find.
Contents::Format still_format(std::string_view start) {
  constexpr int kAnimated = 2;
  const auto has = [&](size_t at, std::string_view bytes) {
    return at <= start.size() && start.substr(at).starts_with(bytes);
  };
  if (has(0, "RIFF") && has(8, "WEBP") &&
      !(has(12, "VP8X") && (number_at(start, 20, 1) & kAnimated) != 0))
    return Contents::Format::Webp;
  if (has(0, "II*\0"sv) || has(0, "MM\0*"sv)) return Contents::Format::Tiff;
  if (has(0, "BM") && has(15, "\0\0\0"sv)) return Contents::Format::Bmp;
  if (has(4, "ftypavif") || has(4, "ftypheic") || has(4, "ftypheix") || has(4, "ftypmif1"))
    return Contents::Format::Heif;
  return Contents::Format::Other;
}

// Whether another starts where a BMP or a WebP file says that it ends.
bool is_repeated(std::FILE* file, std::string_view start, Contents::Format format) {
  const bool is_bmp = format == Contents::Format::Bmp;
  const size_t end = number_at(start, is_bmp ? 2 : 4, 4, false) + (is_bmp ? 0 : 8);
  return end > 0 && std::fseek(file, static_cast<int64_t>(end), SEEK_SET) == 0 &&
         still_format(take(file, 32)) == format;
}

// Such a file is no video, whatever it has.
bool has_still_name(const std::string& path) {
  return has_image_name(path) ||
         is_among(extension_of(path), {".bmp", ".tif", ".tiff", ".heic", ".heif"});
}

}  // namespace

bool has_picture_name(const std::string& path) {
  return has_still_name(path) || is_among(extension_of(path), {".webp", ".avif", ".jxl"});
}

bool has_video_name(const std::string& path) {
  static const std::vector<std::string> kEndings = split(
      ".264 .265 .3g2 .3gp .amv .apng .asf .av1 .avi .dav .divx .dv .f4v .flc .flv .gif .h263 "
      ".h264 .h265 .hevc .ivf .m1v .m2t .m2ts .m2v .m4v .mj2 .mjpeg .mjpg .mkv .mov .mp4 .mpe "
      ".mpeg "
      ".mpg .mpv .mts .mxf .nut .obu .ogm .ogv .qt .rm .rmvb .tod .ts .vob .webm .wmv .wtv .y4m",
      " ");
  return std::ranges::count(kEndings, extension_of(path)) > 0;
}

Contents contents_of(const std::string& path) { return contents_of(open_file(path).get(), path); }

Contents contents_of(std::FILE* file, const std::string& name) {
  const std::string start = take(file, 4096);
  Contents contents;
  if (start.starts_with(kJpegStart)) {
    std::fseek(file, 2, SEEK_SET);
    contents = jpeg_contents(file, name);
  } else if (start.starts_with(kPngStart)) {
    std::fseek(file, kPngStart.size(), SEEK_SET);
    contents = png_contents(file);
  } else if (start.starts_with("--") && mentions(start, {"content-type: image/jpeg"})) {
    // As network cameras send it. FFmpeg's own reader of these takes the last boundary for damage.
    contents.demuxer = "mjpeg";
  } else if (start.starts_with("GIF8")) {
    contents.plays = gif_plays(start);
  } else {
    contents.format = still_format(start);
    for (const auto& [format, demuxer] :
         {std::pair{Contents::Format::Bmp, "bmp_pipe"}, {Contents::Format::Webp, "webp_pipe"}})
      if (contents.format == format && is_repeated(file, start, format)) contents.demuxer = demuxer;
  }
  contents.is_video = !contents.demuxer.empty() || contents.plays ||
                      (contents.format == Contents::Format::Other && !has_still_name(name));
  return contents;
}

bool is_jpeg_ending(const std::string& ending) {
  return is_among(ending, {".jpg", ".jpeg", ".jpe", ".jfif"});
}

bool has_jpeg_name(const std::string& path) { return is_jpeg_ending(extension_of(path)); }

bool has_image_name(const std::string& path) {
  return has_jpeg_name(path) || extension_of(path) == ".png";
}

std::vector<std::string> images_in(const std::string& folder) {
  std::vector<std::string> paths;
  for (const os::FolderEntry& entry : list_folder(folder))
    if (has_picture_name(entry.name) && !entry.is_folder() && !entry.name.starts_with('.'))
      paths.push_back(os::joined_path(folder, entry.name));
  return paths;
}

}  // namespace keel::vision
