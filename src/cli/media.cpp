#include "cli/media.h"

#include "cli/outputs.h"
#include "cli/progress.h"
#include "cli/terminal.h"
#include "platform/os.h"
#include "vision/text.h"

namespace keel::cli {
namespace {

// Many a video has an alpha channel that it does not use, as has every GIF.
bool has_transparency(const vision::VideoStream& video, bool tolerates_damage) {
  if (!video.format.has_alpha) return false;
  vision::VideoReader reader(video, {video.dtype(), 4}, tolerates_damage);
  while (const std::optional<vision::Frame> frame = reader.next()) {
    Interruptible::check();
    if (vision::has_transparency(frame->pixels)) return true;
  }
  return false;
}

[[noreturn]] void refuse_transparency(const std::string& path, const char* choices) {
  vision::fail(KEEL_INVALID_INPUT, "\"{}\" cannot hold the original's transparency; write {}", path,
               choices);
}

// Frames are made side by side, and written in order.
class Recording {
 public:
  Recording(const vision::VideoStream& video, const std::string& path, const Arguments& arguments,
            const VideoWork& work)
      : path_(path),
        is_transparent_(has_transparency(video, arguments.tolerates_damage)),
        writer_(video, path,
                {arguments.codec, arguments.factor, is_transparent_, work.takes_planes}),
        makers_(work.takes_planes ? std::min(core::os::available_cores(), kMostMakers) : 1) {
    if (is_transparent_ && work.purpose == Purpose::Result && source_format().channels == 3)
      refuse_transparency(path, "a .mov, .mkv or .webm, with no --codec or one that has alpha");
  }

  const vision::VideoReader::Format& source_format() const { return writer_.source_format(); }

  void add(const Frames& frames) {
    for (const auto& make : frames) {
      while (writing_.size() > makers_.most_threads()) take_first(writing_);
      writing_.push_back(sender_.start([this, made = makers_.start(make)]() mutable {
        // After one failure, the writer takes no more.
        if (!std::exchange(can_write_, false)) return;
        writer_.write(made.get());
        can_write_ = true;
      }));
    }
  }

  // Returns the number of frames. With none, or after a failure to write, there is no file.
  int64_t finish() {
    while (!writing_.empty()) take_first(writing_);
    if (can_write_ && writer_.frames_written() > 0) warn_of_losses(path_, writer_.finish());
    return writer_.frames_written();
  }

 private:
  static constexpr int kMostMakers = 8;

  std::string path_;
  bool is_transparent_;
  vision::VideoWriter writer_;
  bool can_write_ = true;
  std::deque<std::future<void>> writing_;
  Workers sender_{1};
  Workers makers_;
};

// The frames that are being read or worked on. Its destructor waits for them.
class FrameQueue {
 public:
  struct Worked {
    vision::Frame frame;
    FrameAnswer answer;
  };

  FrameQueue(vision::Video& video, const VideoWork& work, Workers& runners, size_t most_live)
      : video_(video), work_(work), runners_(runners), most_live_(most_live) {}
  FrameQueue(const FrameQueue&) = delete;
  FrameQueue& operator=(const FrameQueue&) = delete;
  ~FrameQueue() {
    video_.stop();
    for (const auto& each : working_) each.wait();
  }

  // Null at the end.
  std::optional<Worked> next() {
    // A live frame is taken only when a runner is free for it, as it would grow stale in a queue.
    const size_t runners = runners_.most_threads();
    const size_t window = video_.stream().is_live ? std::min(runners, most_live_) : 3 * runners;
    while (working_.size() < window) start();
    return take_first(working_);
  }

 private:
  void start() {
    auto reading = reader_.start([this] { return video_.next(); });
    working_.push_back(
        runners_.start([this, number = started_++,
                        reading = std::move(reading)]() mutable -> std::optional<Worked> {
          const std::optional<vision::Frame> frame = reading.get();
          if (!frame) return std::nullopt;
          // GCC 12 destroys an aggregate's members too late if a later one's initialiser throws.
          FrameAnswer answer = work_.each(*frame, number);
          return Worked{*frame, std::move(answer)};
        }));
  }

  vision::Video& video_;
  const VideoWork& work_;
  Workers& runners_;
  size_t most_live_;
  int64_t started_ = 0;
  std::deque<std::future<std::optional<Worked>>> working_;
  Workers reader_{1};
};

// Says how many frames of a live source were dropped, however its work ends.
struct Tally {
  explicit Tally(std::string its_name) : name(std::move(its_name)) {}
  Tally(const Tally&) = delete;
  Tally& operator=(const Tally&) = delete;
  ~Tally() {
    if (dropped > 0)
      print_warning(vision::format("\"{}\": {} frames were done, and {} were dropped to keep up",
                                   name, done, dropped));
  }

  std::string name;
  int64_t done = 0;
  int64_t dropped = 0;
};

void answer_frames(vision::Video& video, const Arguments& arguments, const VideoWork& work,
                   Workers& runners, Recording* recording) {
  const vision::VideoStream& stream = video.stream();
  Tally tally(stream.path);
  Progress progress(stream.frame_count * stream.fields(), stream.first_field ? "fields" : "frames");
  // Live frames that share a slow device delay each other, so by default few do.
  constexpr size_t kUsualLive = 4;
  const bool is_chosen =
      arguments.options.contains("concurrency") || arguments.options.contains("batch");
  FrameQueue queue(video, work, runners, is_chosen ? SIZE_MAX : kUsualLive);
  while (const std::optional<FrameQueue::Worked> worked = queue.next()) {
    const Frames made = worked->answer();
    if (recording) recording->add(made);
    ++tally.done;
    tally.dropped = worked->frame.dropped.value_or(0);
    progress.advance(tally.dropped);
    if (!recording) video.recycle(worked->frame);
  }
  if (work.last && recording) recording->add(work.last());
}

}  // namespace

void require_writable(const Tensor& image, const std::string& path, Purpose purpose) {
  vision::require_image_name(path);
  if (purpose == Purpose::Result && vision::has_jpeg_name(path) && vision::has_transparency(image))
    refuse_transparency(path, "a .png");
}

PicturePair::PicturePair(const std::string& first_path, const std::string& second_path)
    : first(vision::read_picture(first_path)), second(vision::read_picture(second_path)) {
  std::tie(first.pixels, second.pixels) = vision::made_alike(first.pixels, second.pixels);
}

void PicturePair::write(const Tensor& result, const std::string& path) const {
  const vision::ColourProfile none;
  vision::Picture picture{result, (first.profile == none ? second : first).profile, first.losses};
  if (second.profile != none && second.profile.as_rgb_icc() != picture.profile.as_rgb_icc())
    picture.losses.emplace_back("the second picture's colour profile, as it has the first's");
  if (second.losses != first.losses)
    picture.losses.insert(picture.losses.end(), second.losses.begin(), second.losses.end());
  warn_of_losses(path, vision::write_picture(picture, path));
}

vision::Video open_video(const std::string& path, const std::optional<vision::Source>& source,
                         const Arguments& arguments) {
  const vision::VideoOptions options{arguments.tolerates_damage, arguments.is_live,
                                     arguments.reconnect_seconds, Interruptible::check,
                                     print_warning};
  return source ? vision::Video(*source, options) : vision::Video(path, options);
}

int64_t run_video(vision::Video& video, const std::string& output, const Arguments& arguments,
                  const VideoWork& work, Workers& runners) {
  std::optional<Recording> recording;
  if (!output.empty()) recording.emplace(video.stream(), output, arguments, work);
  video.start(recording ? recording->source_format() : vision::VideoReader::Format(),
              work.takes_planes);
  std::exception_ptr failure;
  try {
    answer_frames(video, arguments, work, runners, recording ? &*recording : nullptr);
  } catch (const Error& error) {
    if (video.stream().is_file) throw;
    if (!video.stream().is_live || error.code() != KEEL_CANCELLED)
      failure = std::current_exception();
  }
  const int64_t written = recording ? recording->finish() : 0;
  if (failure) std::rethrow_exception(failure);
  return written;
}

}  // namespace keel::cli
