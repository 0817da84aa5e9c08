#include "vision/video/reader.h"

#include <charconv>

#include "vision/text.h"

namespace keel::vision {

VideoReader::VideoReader(const VideoStream& stream, keel_dtype dtype, bool tolerates_damage)
    : stream_(stream), dtype_(dtype), tolerates_damage_(tolerates_damage) {
  // Raw frames have no times, so a filter prints each one's to another pipe before it goes out. It
  // only speaks of frames that have some metadata.
  const std::string filters = format(
      "scale={}:{}:flags=bicubic+accurate_rnd+full_chroma_int,format={},settb={},"
      "metadata=mode=add:key=keel:value=1,metadata=mode=print:key=keel:direct=1:file='pipe\\:3'",
      stream.size.width, stream.size.height, dtype == KEEL_UINT16 ? "rgb48le" : "rgb24",
      stream.tick.text());
  decoder_ = start_ffmpeg(
      "ffmpeg", with_common_origin({"-nostdin", "-i", as_url(stream.path), "-map", "0:V:0", "-vf",
                                    filters, "-fps_mode", "passthrough", "-enc_time_base",
                                    stream.tick.text(), "-f", "rawvideo", "pipe:1"},
                                   0));
}

void VideoReader::check(bool has_failed) const {
  const std::string complaints = decoder_->complaints();
  if (has_failed)
    fail(KEEL_INVALID_INPUT, "FFmpeg cannot decode \"{}\": {}", stream_.path,
         complaints.empty() ? "it gives no frames" : complaints);
  if (!complaints.empty() && !tolerates_damage_)
    fail(KEEL_INVALID_INPUT, "\"{}\" is damaged, and --tolerate-damage would use what is left: {}",
         stream_.path, complaints);
}

std::optional<Frame> VideoReader::next() {
  Frame frame{Tensor::zeros(dtype_, {stream_.size.height, stream_.size.width, 3})};
  if (!decoder_->read(frame.pixels.data<char>())) {
    check(!decoder_->wait() || !last_seconds_);
    return std::nullopt;
  }
  check(false);

  constexpr std::string_view kTicks = "pts:";
  std::string line;
  while (line = decoder_->read_side_line(), !line.empty() && !line.starts_with("frame:")) continue;
  const std::string_view number =
      std::string_view(line).substr(std::min(line.find(kTicks) + kTicks.size(), line.size()));
  double ticks = -1;
  std::from_chars(number.begin(), number.end(), ticks);
  frame.seconds = std::max(ticks, 0.0) * stream_.tick.value();
  // A frame with no time, or one that goes back, follows the last.
  if (last_seconds_ && frame.seconds <= *last_seconds_)
    frame.seconds = *last_seconds_ + stream_.period.value() / (ticks < 0 ? 1 : 8);
  last_seconds_ = frame.seconds;
  return frame;
}

}  // namespace keel::vision
