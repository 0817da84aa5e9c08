// One run of FFmpeg on a source. A source cannot be probed first, as it may serve only once, so
// what it has is learnt from that same run.
#pragma once

#include "vision/video/source.h"
#include "vision/video/yuv.h"

namespace keel::vision {

class Connection {
 public:
  // It does not wait. Frames are 8-bit planes, and those of `like` if that is known already.
  Connection(const Source& source, const FfmpegRelease& release, const std::optional<Yuv>& like);

  // Waits for the first frame, and fills in what that and FFmpeg's report show. False if none
  // comes.
  bool describe(VideoStream& video);
  // False at the end. The time is the source's own, and negative if it has none.
  bool read(const Tensor& planes, double& seconds);
  // Any thread may call it, until `end` is called. Reading then soon comes to the end.
  void interrupt() { process_->kill(); }
  // Says whether FFmpeg has succeeded.
  bool end();

  // These three are known once it has been described.
  bool has_duration() const { return has_duration_; }
  // Otherwise FFmpeg makes them up, at 25 frames a second.
  bool has_times() const;
  // Whether frames come seconds at a time.
  bool is_segmented() const { return demuxer_ == "hls" || demuxer_ == "dash"; }
  // FFmpeg's last errors, with no secrets.
  std::string complaints() const { return source_.censored(complaints_); }

 private:
  // The lines that FFmpeg has finished since the last call.
  Words read_log();

  const Source& source_;
  bool prints_times_;
  std::unique_ptr<Ffmpeg> process_;
  bool is_in_frame_ = false;  // Its heading has been read.
  std::string demuxer_;
  bool has_duration_ = false;
  std::string unfinished_line_;
  std::string complaints_;
};

}  // namespace keel::vision
