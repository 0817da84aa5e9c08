#include "vision/video/connection.h"

#include <cstdlib>

#include "platform/os.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

constexpr VideoStream::Fraction kTick{1, 1'000'000};

int64_t integer_in(const std::string& text) { return std::strtoll(text.c_str(), nullptr, 10); }

// "YUV4MPEG2 W320 H240 F25:1 Ip A1:1 C420mpeg2 XCOLORRANGE=LIMITED"
void read_header(const std::string& header, VideoStream& video) {
  constexpr int64_t kHighestRate = 1000;
  for (const std::string& word : split(header, " ")) {
    if (word.empty()) continue;
    const std::string value = word.substr(1);
    const Words parts = split(value, ":");
    const VideoStream::Fraction inverse{integer_in(parts.back()), integer_in(parts.front())};
    const bool is_ratio = inverse.numerator > 0 && inverse.denominator > 0;
    if (word[0] == 'W') video.size.width = integer_in(value);
    if (word[0] == 'H') video.size.height = integer_in(value);
    if (word[0] == 'F' && is_ratio && inverse.value() * kHighestRate > 1)
      video.period = video.shortest_period = inverse;
    if (word[0] == 'A' && is_ratio) video.tags["sample_aspect_ratio"] = value;
    if (word[0] == 'C') video.format = video.known_formats.at("yuv" + value.substr(0, 3) + "p");
    if (word == "C420mpeg2") video.tags["chroma_location"] = "left";
    if (word == "XCOLORRANGE=FULL") video.tags["color_range"] = "pc";
  }
  require_pixels(video.size);
}

// "Stream #0:0: Video: h264 (High), yuv420p(tv, bt709/unknown/unknown, progressive), ...". The
// matrix, the primaries and the transfer function are one word if they are the same.
void read_colours(const std::string& line, VideoStream& video) {
  const size_t format = line.find(", yuv");
  if (format == std::string::npos) return;
  const std::string rest = line.substr(format + 2, line.find(')', format) - format - 2);
  for (const std::string& word : split(rest, "(,")) {
    if (word == "pc" || word.starts_with("yuvj")) video.tags["color_range"] = "pc";
    if (word.ends_with("le") || word.ends_with("be"))
      video.properties.insert("its bits beyond eight");
    const Words tags = split(word, "/");
    if (!tags[0].starts_with("bt") && !tags[0].starts_with("smpte")) continue;
    video.tags["color_space"] = tags[0];
    // FFmpeg has other names for BT.470's transfer functions where it reads them.
    for (const auto& [key, tag] :
         {std::pair{"color_primaries", tags[tags.size() / 2]}, {"color_transfer", tags.back()}})
      if (!is_among(tag, {"unknown", "reserved", "bt470m", "bt470bg"})) video.tags[key] = tag;
  }
}

}  // namespace

Connection::Connection(const Source& source, const FfmpegRelease& release,
                       const std::optional<Yuv>& like)
    : source_(source), prints_times_(release.prints_directly()) {
  Words input{"-nostdin", "-hide_banner", "-nostats", "-v", "level+info"};
  // Each of a decoder's threads holds a frame back.
  if (source.kind != Source::Kind::StandardInput)
    append(input, {"-analyzeduration", "1000000", "-threads",
                   std::to_string(std::min(os::available_cores(), 4))});
  Words filters{"setfield=prog"};
  filters.push_back(like ? format("scale={}:{}:out_range={},format={}", like->size().width,
                                  like->size().height, like->is_full_range() ? "pc" : "tv",
                                  like->format().name)
                         : "format=yuv420p|yuvj420p|yuv422p|yuvj422p|yuv444p|yuvj444p");
  if (prints_times_) filters.push_back(time_printer(kTick.text()) + ":direct=1");
  process_ = source.open("ffmpeg", input,
                         {"-map", "0:v:0", "-vf", joined(filters, ","), release.fps_mode(),
                          "passthrough", "-flush_packets", "1", "-f", "yuv4mpegpipe", "pipe:1"});
}

Words Connection::read_log() {
  constexpr size_t kMostKept = 4096;
  unfinished_line_ += process_->new_errors();
  const size_t end = unfinished_line_.rfind('\n') + 1;
  Words lines = split(unfinished_line_.substr(0, end), "\n");
  unfinished_line_.erase(0, end);
  for (const std::string& line : lines)
    for (const std::string_view level : {"[error] ", "[fatal] "})
      if (const size_t at = line.find(level); at != std::string::npos) {
        // The cache says so of a pipe that it then reads to its end.
        if (line.find("failed to seekback end") != std::string::npos) continue;
        if (complaints_.size() > kMostKept) complaints_.clear();
        complaints_ += line.substr(at + level.size()) + '\n';
      }
  return lines;
}

bool Connection::describe(VideoStream& video) {
  const std::string header = process_->read_line();
  is_in_frame_ = !process_->read_line().empty();
  if (!is_in_frame_) return false;
  read_header(header, video);
  constexpr std::string_view kInput = "[info] Input #0, ";
  for (const std::string& line : read_log()) {
    if (line.starts_with(kInput)) demuxer_ = split(line.substr(kInput.size()), ",")[0];
    if (line.starts_with("[info]   Duration: "))
      has_duration_ = line.find("Duration: N/A") == std::string::npos;
    if (line.find(" Stream #0:") == std::string::npos) continue;
    if (line.find(": Audio: ") != std::string::npos) video.properties.insert("its sound");
    if (line.find(": Video: ") != std::string::npos) read_colours(line, video);
  }
  return true;
}

bool Connection::has_times() const {
  return prints_times_ && !demuxer_.ends_with("_pipe") &&
         !is_among(demuxer_, {"mpjpeg", "mjpeg", "h264", "hevc"});
}

bool Connection::read(const Tensor& planes, double& seconds) {
  if (!std::exchange(is_in_frame_, false) && process_->read_line().empty()) return false;
  if (!process_->read(planes.data<char>())) return false;
  seconds = prints_times_ ? process_->read_ticks() * kTick.value() : -1;
  read_log();
  return true;
}

bool Connection::end() {
  const bool has_succeeded = process_->wait();
  read_log();
  return has_succeeded;
}

}  // namespace keel::vision
