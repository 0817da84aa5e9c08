#include "vision/video/video.h"

namespace keel::vision {

Video::Video(const std::string& path, const VideoOptions& options)
    : stream_(path), tolerates_damage_(options.tolerates_damage), yuv_(Yuv::of(stream_)) {}

Video::Video(const Source& source, const VideoOptions& options)
    : receiver_(std::in_place, source, options),
      stream_(receiver_->stream()),
      tolerates_damage_(options.tolerates_damage),
      yuv_(Yuv::of(stream_)) {}

void Video::start(VideoReader::Format format, bool for_model) {
  if (for_model && yuv_) planes_ = yuv_->planes();
  if (planes_) format = {KEEL_UINT8, 3, yuv_, /*keeps_planes=*/true};
  if (!receiver_) reader_.emplace(stream_, std::move(format), tolerates_damage_);
}

std::optional<Frame> Video::next() {
  if (has_ended_) return std::nullopt;
  std::optional<Frame> frame = receiver_ ? receiver_->next() : reader_->next();
  if (!frame) {
    has_ended_ = true;
  } else if (planes_) {
    frame->planes = planes_;
  } else if (receiver_) {
    frame->samples = frame->pixels;
    frame->pixels = yuv_->to_rgb(frame->pixels);
  }
  return frame;
}

void Video::recycle(const Frame& frame) {
  if (frame.planes) (receiver_ ? receiver_->spares : reader_->spares).give(frame.pixels);
}

void Video::stop() {
  has_ended_ = true;
  if (receiver_) receiver_->stop();
}

}  // namespace keel::vision
