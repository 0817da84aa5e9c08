#include "vision/video/reader.h"

#include "platform/os.h"
#include "vision/text.h"
#include "vision/video/fields.h"

namespace keel::vision {

Frame Frame::with(const Tensor& made) const {
  if (!planes || made.dtype() != KEEL_UINT8 ||
      made.shape() != Shape{planes->height, planes->width, 3})
    return {made, seconds, samples};
  return {.pixels = made,
          .seconds = seconds,
          .samples = planes_of(made, pixels, *planes),
          .are_samples_new = true};
}

Tensor SpareFrames::take(keel_dtype dtype, const Shape& shape) {
  for (const std::scoped_lock lock(mutex_); !spare_.empty();) {
    Tensor last = spare_.back();
    spare_.pop_back();
    if (last.dtype() == dtype && last.shape() == shape) return last;
  }
  return Tensor::zeros(dtype, shape);
}

void SpareFrames::give(const Tensor& unused) {
  const std::scoped_lock lock(mutex_);
  spare_.push_back(unused);
}

VideoReader::VideoReader(const VideoStream& stream, Format format, bool tolerates_damage)
    : stream_(stream), format_(std::move(format)), tolerates_damage_(tolerates_damage) {
  const std::string print = time_printer(stream.tick.text());
  const Words raw{"-f", "rawvideo", "pipe:1"};
  if (stream.release.prints_directly()) {
    decoder_ = start(conversion() + ',' + print + ":direct=1", raw);
    return;
  }
  // A time would wait in the buffer for later frames, and those for this one to be read.
  decoder_ = start(conversion(), raw);
  // That release adds metadata only to a frame that has some, as signalstats gives it.
  times_ = start("scale=4:4,signalstats," + print, {"-f", "null", "-"});
}

std::unique_ptr<Ffmpeg> VideoReader::start(const std::string& filters, const Words& output) const {
  Words words{"-nostdin"};
  // FFmpeg's own decoders of these two leave alpha out.
  if (const std::string codec = stream_.tag("codec_name");
      format_.channels == 4 && is_among(codec, {"vp8", "vp9"}))
    append(words,
           {vision::format("-c:{}", stream_.index), codec == "vp8" ? "libvpx" : "libvpx-vp9"});
  // Its threads wait for one another's frames and for the pipe, so more than one for each core keep
  // those busy. Each holds a frame or two.
  constexpr int64_t kMostPixelsForMoreThreads = 1 << 22;
  if (format_.keeps_planes && stream_.tag("codec_name") == "h264" &&
      stream_.size.width * stream_.size.height <= kMostPixelsForMoreThreads)
    append(words, {"-threads", std::to_string(std::min(2 * os::available_cores(), 32))});
  append(words, stream_.input());
  append(words, {"-map", vision::format("0:{}", stream_.index), "-vf", filters,
                 stream_.release.fps_mode(), "passthrough", "-enc_time_base", stream_.tick.text()});
  append(words, output);
  append(words, stream_.common_origin(0));
  return start_ffmpeg("ffmpeg", words);
}

std::string VideoReader::conversion() const {
  Words filters;
  if (stream_.has_rotated_fields)
    filters.emplace_back(stream_.is_turned ? "transpose,yadif,transpose" : "yadif");
  filters.push_back(format("scale={}:{}:{}:interl={}", stream_.size.width, stream_.size.height,
                           kScaleFlags, stream_.fields() - 1));
  const bool has_alpha = format_.channels == 4;
  if (format_.yuv)
    filters.back() +=
        format(":in_range={0}:out_range={0},format={1}", format_.yuv->is_full_range() ? "pc" : "tv",
               format_.yuv->format().name);
  else if (format_.dtype == KEEL_UINT16)
    filters.emplace_back(has_alpha ? "format=rgba64le" : "format=rgb48le");
  else
    filters.emplace_back(has_alpha ? "format=rgba" : "format=rgb24");
  return joined(filters, ",");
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

// Its time is negative if it has none.
std::optional<Frame> VideoReader::decode() {
  const auto& [dtype, channels, yuv, keeps_planes] = format_;
  const Size size = stream_.size;
  const Tensor data = spares.take(
      dtype, yuv ? Shape{yuv->sample_count(size)} : Shape{size.height, size.width, channels});
  if (!decoder_->read(data.data<char>())) {
    check(!decoder_->wait() || !last_seconds_);
    return std::nullopt;
  }
  check(false);

  const double seconds = (times_ ? times_ : decoder_)->read_ticks() * stream_.tick.value();
  if (keeps_planes) return Frame{data, seconds};
  return yuv ? Frame{yuv->to_rgb(data), seconds, data} : Frame{data, seconds};
}

std::optional<Frame> VideoReader::next() {
  const bool is_second_field = second_field_.has_value();
  std::optional<Frame> frame = is_second_field ? std::exchange(second_field_, {}) : decode();
  if (!frame) return std::nullopt;
  const double period = stream_.period.value() / static_cast<double>(stream_.fields());
  // A picture with no time, or one that goes back, follows the last.
  if (last_seconds_ && frame->seconds <= *last_seconds_)
    frame->seconds = *last_seconds_ + period / (frame->seconds < 0 ? 1 : 8);
  last_seconds_ = frame->seconds = std::max(frame->seconds, 0.0);
  if (!stream_.first_field) return frame;

  if (!is_second_field) second_field_ = {frame->pixels, frame->seconds + period, frame->samples};
  frame->pixels = field_of(frame->pixels, (*stream_.first_field + is_second_field) % 2);
  return frame;
}

}  // namespace keel::vision
