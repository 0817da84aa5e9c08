#include "vision/video/encoder.h"

#include <algorithm>
#include <cmath>

#include "vision/text.h"

namespace keel::vision {
namespace {

using Colours = PixelFormat::Colours;

bool is_lossless_codec(const std::string& name) {
  return is_among(name, {"apng",     "ffv1", "ffvhuff", "huffyuv", "jpegls", "ljpeg",
                         "magicyuv", "png",  "qtrle",   "r10k",    "r210",   "rawvideo",
                         "utvideo",  "v210", "v308",    "v408",    "v410",   "wrapped_avframe",
                         "zlib",     "zmbv"});
}

// Only one profile can be lossless. x264 uses it with less than 4:4:4 for nothing else, and lists
// its settings in the first frame.
bool is_lossless_h264(const VideoStream& video) {
  constexpr size_t kReach = 4 << 20;
  return video.tag("profile") == "High 4:4:4 Predictive" &&
         (video.format.chroma_step.width > 1 ||
          read_part(video.path, 0, kReach).find(" rc=cqp mbtree=0 qp=0") != std::string::npos);
}

// An encoder that lists no formats takes any, but a container has names for only some of them.
bool is_common(const PixelFormat& format) {
  return mentions(format.name, {"yuv", "gray"}) &&
         !mentions(format.name, {"be", "f16", "f32", "msb"}) && !format.name.starts_with("ayuv");
}

// As x264 and x265 take it: green, blue, red and white in 50,000ths, and light in 10,000ths.
std::string display_text(const std::array<double, 10>& display) {
  const auto two = [&](size_t at, double unit) {
    return format("({},{})", std::llround(display[at] * unit),
                  std::llround(display[at + 1] * unit));
  };
  return format("G{}B{}R{}WP{}L{}", two(2, 5e4), two(4, 5e4), two(0, 5e4), two(6, 5e4),
                two(8, 1e4));
}

}  // namespace

std::string lossless_encoder_of(const VideoStream& video) {
  std::string codec = video.tag("codec_name");
  if (is_lossless_codec(codec)) return codec;
  if (codec == "h264" && is_lossless_h264(video))
    return video.format.colours == Colours::Rgb ? "libx264rgb" : "libx264";
  return codec == "lagarith" ? "ffv1" : "";  // FFmpeg only decodes it.
}

Encoder::Encoder(const std::string& name, const VideoStream& source) {
  constexpr std::string_view kHeading = "Encoder ";
  constexpr std::string_view kFormats = "Supported pixel formats:";
  const auto help = start_ffmpeg("ffmpeg", {"-hide_banner", "-h", "encoder=" + name});
  Words names;
  for (const std::string& line : split(help->read_all(), "\n")) {
    if (line.starts_with(kHeading) && !name_.empty()) break;
    if (line.starts_with(kHeading)) name_ = split(line, " ")[1];
    if (line.starts_with(kFormats)) names = split(line.substr(kFormats.size()), " ");
  }
  help->wait();
  if (name_.empty())
    fail(KEEL_IO,
         "this FFmpeg has no encoder \"{}\"; give --codec one that `ffmpeg -encoders` lists", name);
  is_lossless_ = is_lossless_codec(name_) || name == lossless_encoder_of(source);

  if (names.empty()) {
    for (const auto& [known, format] : source.known_formats)
      if (is_common(format)) names.push_back(known);
    if (name_ == "rawvideo") append(names, {source.format.name, "rgb24", "rgba"});
  }
  // These take RGB and alpha, only to convert the first as they please and to drop the second.
  const bool is_hardware = mentions(name_, {"_nvenc", "_qsv", "_amf"});
  for (const std::string& each : names) {
    const auto known = source.known_formats.find(each);
    if (known == source.known_formats.end()) continue;
    const PixelFormat& format = known->second;
    // A GIF's palette is made for each frame, and has a transparent entry.
    if (name_ == "gif" ? each == "pal8"
                       : !format.is_reduced && (!is_jpeg() || !each.starts_with("yuv4")) &&
                             !(is_hardware && (format.has_alpha || format.colours != Colours::Yuv)))
      formats_.push_back(format);
  }
  if (formats_.empty())
    fail(KEEL_UNSUPPORTED,
         "the encoder \"{}\" takes no frames that Keel can give; use another --codec", name_);
}

bool Encoder::is_jpeg() const { return is_among(name_, {"mjpeg", "amv"}); }
bool Encoder::is_h26x() const { return mentions(name_, {"264", "265", "hevc"}); }
bool Encoder::has_tags() const {
  return is_h26x() || mentions(name_, {"mpeg2", "prores", "av1", "vp9"});
}

bool Encoder::has_profile() const { return is_among(name_, {"mjpeg", "png", "apng"}); }

bool Encoder::has_fields() const {
  return is_among(name_, {"libx264", "libx264rgb", "mpeg2video", "mpeg4", "dnxhd", "ffv1"}) ||
         name_.starts_with("prores");
}

PixelFormat Encoder::nearest(const PixelFormat& wanted, Size size, int64_t fields) const {
  const auto area = [](const PixelFormat& format) {
    return format.chroma_step.width * format.chroma_step.height;
  };
  // The gravest first: what it cannot encode, what is lost, and then what is wasted.
  const auto faults = [&](const PixelFormat& format) {
    const auto [across, down] = format.chroma_step;
    const bool is_grey = format.colours == Colours::Grey;
    return std::tuple(is_h26x() && (size.width % across != 0 || size.height % (down * fields) != 0),
                      is_grey && wanted.colours != Colours::Grey,
                      wanted.has_alpha && !format.has_alpha,
                      std::max(wanted.depth - format.depth, 0), format.colours != wanted.colours,
                      across > wanted.chroma_step.width || down > wanted.chroma_step.height,
                      format.name != wanted.name, format.has_alpha, format.depth,
                      std::abs(area(format) - area(wanted)), format.name.starts_with("yuvj"));
  };
  return *std::ranges::min_element(formats_, {}, faults);
}

// Encoders' own defaults are for small files, and would lose what the model has made.
Words Encoder::quality(const PixelFormat& format, double pixel_rate) const {
  constexpr double kBitsAPixel = 0.4;
  const bool is_444 = format.chroma_step.width == 1;
  const std::string bit_rate =
      std::to_string(std::llround(std::max(kBitsAPixel * pixel_rate, 1e6)));
  if (is_lossless_) return is_h26x() ? Words{"-qp", "0"} : Words();
  if (is_among(name_, {"libx264", "libx264rgb", "libx265", "libsvtav1"})) return {"-crf", "18"};
  // Their default bit rate would be a cap.
  if (is_among(name_, {"libvpx-vp9", "libaom-av1"})) return {"-crf", "18", "-b", "0"};
  if (name_.ends_with("_nvenc")) return {"-rc", "vbr", "-cq", "18", "-b", "0"};
  if (name_ == "libvpx") return {"-crf", "6", "-b", bit_rate, "-auto-alt-ref", "0"};
  if (name_ == "librav1e") return {"-qp", "40"};  // Of 255.
  if (name_ == "libtheora") return {"-q", "9"};   // Of 10, which is the best.
  if (name_.starts_with("prores")) return {"-profile", is_444 ? "4" : "3"};  // 4444 or HQ.
  if (name_ == "dnxhd")
    return {"-profile", is_444 ? "dnxhr_444" : format.depth > 8 ? "dnxhr_hqx" : "dnxhr_hq"};
  if (is_jpeg() ||
      is_among(name_, {"mpeg1video", "mpeg2video", "mpeg4", "libxvid", "msmpeg4", "msmpeg4v2",
                       "wmv1", "wmv2", "flv", "h263", "h263p", "speedhq"}))
    return {"-q", "2"};
  return {"-b", bit_rate};
}

Words Encoder::arguments(const PixelFormat& format, const Hdr& hdr, double pixel_rate,
                         std::optional<int64_t> first_field) const {
  Words words{"-c", name_, "-pix_fmt", format.name};
  append(words, quality(format, pixel_rate));
  if (first_field) append(words, {"-flags", "+ildct+ilme"});
  if (const bool is_x265 = name_ == "libx265"; is_x265 || name_.starts_with("libx264")) {
    Words settings;
    if (is_x265) settings.emplace_back("log-level=error");
    // Otherwise x264 starts with the top field, and the stream is known by its first frame.
    if (first_field == 1 && !is_x265) settings.emplace_back("bff=1");
    // FFmpeg tells them of HDR only from version 7 on.
    if (hdr.display)
      settings.push_back((is_x265 ? "master-display=" : "mastering-display=") +
                         display_text(*hdr.display));
    if (hdr.light)
      settings.push_back(vision::format("{}={},{}", is_x265 ? "max-cll" : "cll", hdr.light->first,
                                        hdr.light->second));
    if (!settings.empty())
      append(words, {is_x265 ? "-x265-params" : "-x264-params", joined(settings, ":")});
  }
  for (size_t i = 0; i < words.size(); i += 2) words[i] += ":v:0";
  return words;
}

}  // namespace keel::vision
