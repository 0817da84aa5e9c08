#include "vision/video/writer.h"

#include <algorithm>
#include <cmath>

#include "vision/text.h"
#include "vision/video/matroska.h"

namespace keel::vision {
namespace {

using Words = std::vector<std::string>;

struct Container {
  std::string_view extensions;
  const char* codec;  // Where FFmpeg's own choice takes few frame rates, or has no colour tags.
  enum Trait : uint8_t {
    kH264 = 1,     // Its usual codec.
    kRegular = 2,  // It has a frame at every tick.
    kUntagged = 4,
    kSilent = 8,
  };
  unsigned traits;
};

constexpr Container kContainers[] = {
    {".mp4 .m4v .mov .mkv ", "", Container::kH264},
    {".ts .mts .m2ts .flv .3gp .nut ", "libx264", Container::kH264},
    {".avi ", "libx264", Container::kH264 | Container::kRegular | Container::kUntagged},
    {".webm ", "libvpx-vp9", 0},
    {".y4m .gif ", "", Container::kRegular | Container::kUntagged | Container::kSilent},
};
constexpr Container kOtherContainer{"", "", Container::kRegular | Container::kUntagged};

const Container& container_of(const std::string& path) {
  for (const Container& container : kContainers)
    if (container.extensions.find(extension_of(path) + ' ') != std::string_view::npos)
      return container;
  return kOtherContainer;
}

bool is_lossless(const std::string& codec) {
  return is_among(codec, {"ffv1", "ffvhuff", "huffyuv", "utvideo", "png", "qtrle", "rawvideo"});
}

bool is_rgb(const std::string& pixel_format) {
  return mentions(pixel_format, {"rgb", "bgr", "gbr", "pal8"});
}

// From RGB to the colours that `video` is tagged with, and those tags.
std::string colour_filters(const VideoStream& video, const std::string& pixel_format) {
  const std::string space = video.tag("color_space");
  const std::string matrix = space.starts_with("bt2020") ? "bt2020"
                             : space == "bt470bg"        ? "bt470"
                                                         : space;
  std::string filters = "scale=flags=bicubic+accurate_rnd+full_chroma_int+full_chroma_inp";
  if (is_among(matrix, {"bt709", "bt470", "bt2020", "smpte170m", "smpte240m", "fcc"}))
    filters += ":out_color_matrix=" + matrix;
  if (!video.tag("color_range").empty()) filters += ":out_range=" + video.tag("color_range");
  if (pixel_format.empty()) return filters;
  filters += ",setparams=field_mode=prog";
  for (const auto& [key, option] : {std::pair{"color_range", "range"},
                                    {"color_space", "colorspace"},
                                    {"color_primaries", "color_primaries"},
                                    {"color_transfer", "color_trc"}})
    filters += format(":{}={}", option, video.tag(key).empty() ? "unknown" : video.tag(key));
  if (const Words sides = split(video.tag("sample_aspect_ratio"), ":"); sides.size() == 2)
    filters +=
        format(",setsar=sar={}/{}:max=65535", sides[video.is_turned], sides[!video.is_turned]);
  return filters;
}

}  // namespace

VideoWriter::VideoWriter(VideoStream source, const std::string& path, Options options)
    : source_(std::move(source)), path_(path), options_(std::move(options)), draft_(path) {
  if (!has_video_name(path))
    fail(KEEL_INVALID_INPUT,
         "cannot write \"{}\": a video's name must end in .mp4, .mkv or the like", path);
}

std::vector<std::string> VideoWriter::encoding(Size size) const {
  const Container& container = container_of(path_);
  const auto is = [&](Container::Trait trait) { return (container.traits & trait) != 0; };
  const bool is_alike = extension_of(path_) == extension_of(source_.path);
  const bool stays_lossless =
      is_alike && !is(Container::kSilent) && is_lossless(source_.tag("codec_name"));
  const std::string codec = !options_.codec.empty() ? options_.codec
                            : stays_lossless        ? source_.tag("codec_name")
                                                    : container.codec;
  const bool is_h26x =
      codec.empty() ? is(Container::kH264) : mentions(codec, {"264", "265", "hevc"});

  VideoStream target = source_;
  std::string pixel_format = source_.tag("pix_fmt");
  const bool stays_rgb = is_rgb(pixel_format) && (is_lossless(codec) || is_rgb(codec));
  const bool loses_tags = is(Container::kUntagged) && !is_h26x && !stays_rgb;
  if (loses_tags || (is_rgb(pixel_format) && !stays_rgb)) {
    if (is_rgb(pixel_format)) pixel_format = "yuv420p";
    if (pixel_format.starts_with("yuvj")) pixel_format.erase(3, 1);
    target.tags["color_space"] =
        loses_tags ? "smpte170m" : "bt709";  // The first is what is assumed.
    target.tags["color_range"] = "tv";
  }
  // These cannot halve the colour of an odd side.
  if (const size_t at = pixel_format.find("42");
      at != std::string::npos && is_h26x && (size.width | size.height) % 2 != 0)
    pixel_format.replace(at, 3, "444");
  if (extension_of(path_) == ".gif") pixel_format.clear();

  Words words{"-vf", colour_filters(target, pixel_format)};
  const auto add = [&](const char* flag, const std::string& value) {
    if (!value.empty()) words.insert(words.end(), {flag, value});
  };
  add("-c:v", codec);
  add("-pix_fmt", pixel_format);
  add("-chroma_sample_location", source_.tag("chroma_location"));
  // Encoders' own defaults are for small files, and would lose what the model has made.
  const bool has_crf = codec.empty() ? is_h26x : codec.starts_with("lib");
  if (!is_lossless(codec)) add(has_crf ? "-crf" : "-q:v", has_crf ? "18" : "2");
  const bool is_regular = is(Container::kRegular) || codec.starts_with("mpeg");
  add("-enc_time_base:v",
      (is_regular ? source_.shortest_period : source_.tick).text(options_.factor));
  if (is_regular) add("-bf", "0");
  if (is(Container::kSilent)) return words;

  // What another container may not hold is left to FFmpeg to convert.
  add("-map", "1:a?");
  if (is_alike || extension_of(path_) == ".mkv") add("-c:a", "copy");
  if (is_alike) words.insert(words.end(), {"-map", "1:s?", "-c:s", "copy"});
  return words;
}

void VideoWriter::start(const Frame& first) {
  const Size size = size_of_image(first.pixels, first.pixels.dtype());
  first_seconds_ = first.seconds;
  // FFmpeg moves each input's start to 0, which would part the pictures from the sound.
  Words words{"-nostdin",
              "-y",
              "-itsoffset",
              format("{:.6f}", first.seconds),
              "-f",
              "matroska",
              "-i",
              "pipe:0",
              "-i",
              as_url(source_.path),
              "-map",
              "0:v",
              "-map_metadata",
              "1",
              "-map_chapters",
              "1",
              "-fps_mode",
              "passthrough"};
  std::ranges::move(encoding(size), std::back_inserter(words));
  words.push_back(as_url(draft_.path()));
  encoder_ = start_ffmpeg("ffmpeg", with_common_origin(words, 1));
  const double frame_seconds = source_.period.value() / static_cast<double>(options_.factor);
  if (!encoder_->write(matroska_header(size, first.pixels.dtype(), frame_seconds))) give_up();
}

void VideoWriter::write(const Frame& frame) {
  if (!encoder_) start(frame);
  const std::span<char> bytes = frame.pixels.data<char>();
  if (!encoder_->write(matroska_frame_header(frame.seconds - first_seconds_, bytes.size())) ||
      !encoder_->write({bytes.data(), bytes.size()}))
    give_up();
}

void VideoWriter::finish() {
  if (!encoder_->wait()) give_up();
  // Some versions succeed though the disk is full.
  if (mentions(encoder_->complaints(), {"error writing", "error closing"})) give_up();
  draft_.publish();
}

void VideoWriter::give_up() {
  encoder_->wait();
  fail(KEEL_IO, "FFmpeg cannot write \"{}\" (.mkv or another --codec may do): {}", path_,
       encoder_->complaints());
}

}  // namespace keel::vision
