#include "vision/video/stream.h"

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "vision/image/codecs.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

using Fraction = VideoStream::Fraction;
using Json = nlohmann::json;

constexpr const char* kProfile = "its colour profile";

double number_in(std::string_view text) {
  double number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// "30000/1001"
std::optional<Fraction> fraction_in(const std::string& text) {
  const Words parts = split(text, "/");
  const Fraction fraction{std::llround(number_in(parts.front())),
                          std::llround(number_in(parts.back()))};
  return fraction.numerator > 0 && fraction.denominator > 0 ? std::optional(fraction)
                                                            : std::nullopt;
}

// Null if there is no such key.
const Json& member(const Json& object, const char* key) {
  static const Json kNothing;
  return object.contains(key) ? object.at(key) : kNothing;
}

std::string text_of(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.is_number() ? value.dump() : "";
}
std::string text_at(const Json& object, const char* key) { return text_of(member(object, key)); }
int64_t integer_at(const Json& object, const char* key) {
  return std::llround(number_in(text_at(object, key)));
}

Json probe(const VideoStream& video, Words words) {
  append(words, {"-of", "json=compact=1"});
  append(words, video.input());
  const auto process = start_ffmpeg("ffprobe", words);
  const std::string report = process->read_all();
  if (!process->wait() || !Json::accept(report))
    fail(KEEL_INVALID_INPUT,
         "\"{}\" is not a picture of a kind that Keel knows, and not a video that FFmpeg can read: "
         "{}",
         video.path, process->complaints());
  return Json::parse(report);
}

PixelFormat pixel_format_of(const Json& entry) {
  const Json& flags = member(entry, "flags");
  PixelFormat format{.name = text_at(entry, "name"),
                     .depth = 0,
                     .has_alpha = integer_at(flags, "alpha") != 0,
                     .chroma_step = {1 << integer_at(entry, "log2_chroma_w"),
                                     1 << integer_at(entry, "log2_chroma_h")}};
  for (const Json& component : member(entry, "components"))
    format.depth = std::max(format.depth, static_cast<int>(integer_at(component, "bit_depth")));
  const bool has_palette = integer_at(flags, "palette") != 0;
  if (has_palette || integer_at(flags, "rgb") != 0 || format.name.starts_with("xyz"))
    format.colours = PixelFormat::Colours::Rgb;
  else if (integer_at(entry, "nb_components") < 3)
    format.colours = PixelFormat::Colours::Grey;
  format.is_reduced = has_palette || format.depth < 8;
  format.depth = std::max(format.depth, 8);
  return format;
}

bool is_cover(const Json& stream) {
  return integer_at(member(stream, "disposition"), "attached_pic") != 0;
}

// A still picture may come before it, as in an animated AVIF.
const Json* main_stream_of(const Json& streams) {
  const Json* found = nullptr;
  for (const Json& stream : streams)
    if (text_at(stream, "codec_type") == "video" && !is_cover(stream) &&
        (!found || (integer_at(*found, "nb_frames") == 1 && integer_at(stream, "nb_frames") > 1)))
      found = &stream;
  return found;
}

// FFmpeg also opens text, and still pictures, of which it may give only a page or a tile.
bool is_no_video(const Json& format, const Json& stream) {
  const std::string name = text_at(format, "format_name");
  const bool is_for_stills =
      name == "image2" || name.ends_with("_pipe") ||
      is_among(text_at(member(format, "tags"), "major_brand"), {"avif", "heic", "heix", "mif1"});
  return is_among(name, {"tty", "bin", "xbin", "adf", "idf"}) ||
         (is_for_stills && integer_at(stream, "nb_read_packets") < 2);
}

void read_side_data(const Json& data, VideoStream& video) {
  const std::string type = text_at(data, "side_data_type");
  if (data.contains("rotation")) video.tags.emplace("rotation", text_at(data, "rotation"));
  if (data.contains("max_content"))
    video.hdr.light = {integer_at(data, "max_content"), integer_at(data, "max_average")};
  if (data.contains("red_x")) {
    double* value = video.hdr.display.emplace().data();
    for (const char* key : {"red_x", "red_y", "green_x", "green_y", "blue_x", "blue_y",
                            "white_point_x", "white_point_y", "max_luminance", "min_luminance"})
      *value++ = fraction_in(text_at(data, key)).value_or(Fraction()).value();
  }
  for (const auto& [part, property] : {std::pair{"mastering display", "its mastering display"},
                                       {"content light", "its content light level"},
                                       {"hdr", "its dynamic HDR metadata"},
                                       {"dovi", "its Dolby Vision metadata"},
                                       {"icc", kProfile},
                                       {"closed captions", "its closed captions"},
                                       {"spherical", "its spherical projection"},
                                       {"stereo 3d", "its stereo layout"}})
    if (mentions(type, {part}) && text_at(data, "type") != "2D") video.properties.insert(property);
}

void read_tags(const Json& stream, VideoStream& video) {
  for (const Json* values : {&stream, &member(stream, "tags")})
    for (const auto& entry : values->items())
      if (const std::string value = text_of(entry.value());
          !is_among(value, {"", "N/A", "unknown", "unspecified", "reserved"}))
        video.tags.emplace(lower_case(entry.key()), value);
  // Players assume these, or what looks much the same.
  for (const auto& [key, property] : {std::pair{"color_primaries", "its colour primaries"},
                                      {"color_transfer", "its transfer function"}})
    if (!is_among(video.tag(key), {"", "bt709", "bt470bg", "smpte170m", "iec61966-2-1"}))
      video.properties.insert(property);
}

void read_geometry(const Json& first_frame, VideoStream& video) {
  const int64_t rotation = std::llround(number_in(video.tag("rotation"))) % 360;
  video.is_turned = rotation % 180 / 90 != 0;
  if (video.is_turned) std::swap(video.size.width, video.size.height);

  const std::string order = video.tag("field_order");
  const bool is_flagged = integer_at(first_frame, "interlaced_frame") != 0;
  if ((!is_flagged && !is_among(order, {"tt", "tb", "bb", "bt"})) || video.size.height < 2) return;
  video.properties.insert("its interlacing");
  video.has_rotated_fields = rotation != 0;
  // FFmpeg's muxers write "tb" for a top field that is shown first, whatever its header says.
  const bool is_top_first =
      is_flagged ? integer_at(first_frame, "top_field_first") != 0 : order.starts_with('t');
  if (!video.has_rotated_fields) video.first_field = is_top_first ? 0 : 1;
}

std::string icc_of(const VideoStream& video) {
  ColourProfile profile;
  if (video.contents.is_native()) {
    profile = read_first_frame(video.path, video.contents).profile;
    if (profile.icc.empty() && profile.chunks.contains("sRGB")) return "";  // As is assumed anyway.
  } else if (video.properties.contains(kProfile)) {
    // ffprobe only says that there is one.
    Words words = video.input();
    append(words, {"-nostdin", "-map", format("0:{}", video.index), "-frames", "1", "-s", "2x2",
                   "-c", "png", "-f", "image2pipe", "pipe:1"});
    const auto process = start_ffmpeg("ffmpeg", words);
    if (std::string png = process->read_all(); process->wait() && !png.empty())
      profile.icc = decode_png(os::open_memory(png).get()).picture.profile.icc;
  }
  return profile.as_rgb_icc().value_or("");
}

void read_times(const Json& format, VideoStream& video) {
  const auto period_of = [&](const char* key, Fraction otherwise) {
    const std::optional<Fraction> rate = fraction_in(video.tag(key));
    return rate ? Fraction{rate->denominator, rate->numerator} : otherwise;
  };
  video.shortest_period = period_of("r_frame_rate", video.period);
  video.period = period_of("avg_frame_rate", video.shortest_period);
  video.frame_count =
      std::llround(video.tags.contains("nb_frames")
                       ? number_in(video.tag("nb_frames"))
                       : number_in(text_at(format, "duration")) / video.period.value());
}

void read_release(const Json& report, VideoStream& video) {
  for (const Json& library : member(report, "library_versions"))
    if (text_at(library, "name") == "libavfilter")
      video.release.avfilter = {library.value("major", 0), library.value("minor", 0)};
  for (const Json& entry : member(report, "pixel_formats"))
    video.known_formats[text_at(entry, "name")] = pixel_format_of(entry);
}

}  // namespace

std::string Fraction::text(int64_t divisor) const {
  return vision::format("{}/{}", numerator, denominator * divisor);
}

VideoStream::VideoStream() : is_file(false), tick{1, 1000} {
  const auto process =
      start_ffmpeg("ffprobe", {"-show_pixel_formats", "-show_library_versions", "-of", "json"});
  read_release(Json::parse(process->read_all(), nullptr, /*allow_exceptions=*/false), *this);
  if (known_formats.empty())
    fail(KEEL_UNSUPPORTED, "`ffprobe` lists no pixel formats: {}", process->complaints());
}

VideoStream::VideoStream(std::string its_path)
    : path(std::move(its_path)), contents(contents_of(path)) {
  // Only decoding shows some of it, so the first few packets are read.
  const Words first_frames{"-show_frames", "-read_intervals", "%+#4"};
  Words all{"-show_streams",       "-show_format",           "-show_chapters",
            "-show_pixel_formats", "-show_library_versions", "-count_packets"};
  append(all, first_frames);
  const Json report = probe(*this, all);
  const Json* const stream = main_stream_of(member(report, "streams"));
  if (!stream) fail(KEEL_INVALID_INPUT, "\"{}\" has no video", path);
  if (is_no_video(member(report, "format"), *stream))
    fail(KEEL_INVALID_INPUT, "\"{}\" is not a picture of a kind that Keel knows, and not a video",
         path);
  demuxer_names = split(text_at(member(report, "format"), "format_name"), ",");
  index = integer_at(*stream, "index");
  read_tags(*stream, *this);
  size = {integer_at(*stream, "width"), integer_at(*stream, "height")};
  tick = fraction_in(tag("time_base")).value_or(Fraction());
  if (size.width <= 0 || size.height <= 0 || tick.numerator == 0)
    fail(KEEL_INVALID_INPUT, "\"{}\" has no video", path);
  require_pixels(size);

  const auto first_frame_in = [&](const Json& found) {
    for (const Json& frame : member(found, "frames"))
      if (text_at(frame, "stream_index") == std::to_string(index)) return frame;
    return Json();
  };
  Json frame = first_frame_in(report);
  if (frame.is_null()) {  // The other streams had those packets.
    Words own{"-select_streams", std::to_string(index)};
    append(own, first_frames);
    frame = first_frame_in(probe(*this, own));
  }
  for (const Json* holder : {stream, &std::as_const(frame)})
    for (const Json& data : member(*holder, "side_data_list")) read_side_data(data, *this);
  read_geometry(frame, *this);
  read_times(member(report, "format"), *this);

  read_release(report, *this);
  if (known_formats.contains(tag("pix_fmt"))) format = known_formats.at(tag("pix_fmt"));
  // VP8 and VP9 have it beside the frames.
  if (tag("alpha_mode") == "1" && is_among(tag("codec_name"), {"vp8", "vp9"}))
    format.has_alpha = true;
  icc = icc_of(*this);
  if (!icc.empty()) properties.insert(kProfile);

  if (!member(report, "chapters").empty()) properties.insert("its chapters");
  // MP4 has its timecode and its chapters as streams, and FFmpeg makes those anew.
  for (const Json& other : member(report, "streams"))
    if (const std::string type = text_at(other, "codec_type");
        &other != stream &&
        !(type == "data" && is_among(text_at(other, "codec_tag_string"), {"tmcd", "text"})))
      others.push_back(
          {integer_at(other, "index"), type, text_at(other, "codec_name"), is_cover(other)});
}

std::string VideoStream::tag(const std::string& key) const {
  return tags.contains(key) ? tags.at(key) : "";
}

Words VideoStream::input() const {
  // By its name alone, FFmpeg would take a .jpg or .png for one frame.
  if (!contents.demuxer.empty()) return {"-f", contents.demuxer, "-i", as_url(path)};
  return {"-i", as_url(path)};
}

Words VideoStream::common_origin(int number) const {
  return {"-map", vision::format("{}:{}", number, index),
          "-map", vision::format("{}:a?", number),
          "-c",   "copy",
          "-t",   "0",
          "-f",   "null",
          "-"};
}

double VideoStream::last_frame_seconds() const {
  const Json report = probe(
      *this, {"-select_streams", std::to_string(index), "-show_entries", "packet=duration_time"});
  const Json& packets = member(report, "packets");
  const double seconds = packets.empty() ? 0 : number_in(text_at(packets.back(), "duration_time"));
  return seconds > 0 ? seconds : period.value();
}

}  // namespace keel::vision
