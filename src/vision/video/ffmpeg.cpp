#include "vision/video/ffmpeg.h"

#include <charconv>
#include <cmath>

#include "vision/text.h"

namespace keel::vision {
namespace {

double number_in(std::string_view text) {
  double number = 0;
  std::from_chars(text.begin(), text.end(), number);
  return number;
}

// "30000/1001"
std::optional<VideoStream::Fraction> fraction_in(const std::string& text) {
  const std::vector<std::string> parts = split(text, "/");
  const VideoStream::Fraction fraction{std::llround(number_in(parts.front())),
                                       std::llround(number_in(parts.back()))};
  return fraction.numerator > 0 && fraction.denominator > 0 ? std::optional(fraction)
                                                            : std::nullopt;
}

}  // namespace

std::unique_ptr<os::Process> start_ffmpeg(const std::string& program,
                                          const std::vector<std::string>& arguments) {
  std::vector<std::string> command{program, "-v", "error"};
  for (const std::string& argument : arguments) {
    if (argument == "-i") command.insert(command.end(), {"-protocol_whitelist", "file,pipe,fd"});
    command.push_back(argument);
  }
  return std::make_unique<os::Process>(
      command, format("video needs FFmpeg 5.1 or later, and `{}` is not on PATH; on Debian or "
                      "Ubuntu, run `sudo apt install ffmpeg`",
                      program));
}

std::vector<std::string> with_common_origin(std::vector<std::string> arguments, int input) {
  arguments.insert(arguments.end(),
                   {"-map", format("{}:V:0", input), "-map", format("{}:a?", input), "-c", "copy",
                    "-t", "0", "-f", "null", "-"});
  return arguments;
}

std::string ffmpeg_version() {
  start_ffmpeg("ffprobe", {"-version"});
  const std::vector<std::string> words =
      split(start_ffmpeg("ffmpeg", {"-version"})->read_all(), " ");
  return words.size() > 2 ? words[2] : "of an unknown version";
}

std::string VideoStream::Fraction::text(int64_t divisor) const {
  return format("{}/{}", numerator, denominator * divisor);
}

VideoStream::VideoStream(std::string its_path) : path(std::move(its_path)) {
  os::open_file(path);
  constexpr const char* kEntries =
      "stream=codec_name,width,height,pix_fmt,time_base,avg_frame_rate,r_frame_rate,"
      "sample_aspect_ratio,color_range,color_space,color_transfer,color_primaries,"
      "chroma_location,nb_frames:stream_side_data=rotation:format=duration";
  const auto probe =
      start_ffmpeg("ffprobe", {"-select_streams", "V:0", "-of", "default=noprint_wrappers=1",
                               "-show_entries", kEntries, "-i", as_url(path)});
  for (const std::string& line : split(probe->read_all(), "\n"))
    if (const std::vector<std::string> parts = split(line, "=");
        parts.size() == 2 && !is_among(parts[1], {"N/A", "unknown", "unspecified", "reserved"}))
      tags.emplace(parts[0], parts[1]);
  if (!probe->wait())
    fail(KEEL_INVALID_INPUT, "\"{}\" is not a video that FFmpeg can read: {}", path,
         probe->complaints());
  size = {std::llround(number_in(tag("width"))), std::llround(number_in(tag("height")))};
  tick = fraction_in(tag("time_base")).value_or(Fraction());
  if (size.width <= 0 || size.height <= 0 || tick.numerator == 0)
    fail(KEEL_INVALID_INPUT, "\"{}\" has no video", path);
  require_pixels(size);
  is_turned = std::llround(number_in(tag("rotation"))) % 180 / 90 != 0;
  if (is_turned) std::swap(size.width, size.height);
  is_deep = tag("pix_fmt").ends_with("le") || tag("pix_fmt").ends_with("be");

  const auto period_of = [&](const char* key, Fraction otherwise) {
    const std::optional<Fraction> rate = fraction_in(tag(key));
    return rate ? Fraction{rate->denominator, rate->numerator} : otherwise;
  };
  shortest_period = period_of("r_frame_rate", period);
  period = period_of("avg_frame_rate", shortest_period);
  frame_count =
      std::llround(tags.contains("nb_frames") ? number_in(tag("nb_frames"))
                                              : number_in(tag("duration")) / period.value());
}

std::string VideoStream::tag(const std::string& key) const {
  return tags.contains(key) ? tags.at(key) : "";
}

}  // namespace keel::vision
