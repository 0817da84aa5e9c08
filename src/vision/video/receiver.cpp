#include "vision/video/receiver.h"

#include "vision/text.h"

namespace keel::vision {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

constexpr auto kLiveSilence = 10s;
constexpr auto kOtherSilence = 30s;
constexpr auto kRetryPeriod = 500ms;
constexpr auto kCheckPeriod = 50ms;

}  // namespace

Receiver::Receiver(Source source, VideoOptions options)
    : source_(std::move(source)), options_(std::move(options)) {
  stream_.path = source_.name;
  const auto run = [this] {
    std::exception_ptr failure;
    try {
      receive();
    } catch (...) {
      failure = std::current_exception();
    }
    const Lock lock(mutex_);
    failure_ = failure;
    has_ended_ = true;
    has_changed_.notify_all();
  };
  try {
    thread_ = std::thread(run);
  } catch (const std::system_error&) {
    fail(KEEL_OUT_OF_MEMORY, "\"{}\" needs a thread, and the system has none to give",
         source_.name);
  }
  try {
    Lock lock(mutex_);
    await_frame(lock);
    if (!newest_ && !failure_) fail(KEEL_INVALID_INPUT, "\"{}\" has no frames", source_.name);
    if (!newest_) std::rethrow_exception(failure_);
  } catch (...) {
    stop();
    thread_.join();
    throw;
  }
}

Receiver::~Receiver() {
  stop();
  thread_.join();
}

void Receiver::stop() {
  const Lock lock(mutex_);
  is_stopped_ = true;
  if (is_connected_) connection_->interrupt();
  has_changed_.notify_all();
}

// FFmpeg's own timeouts differ by protocol and by release, and a camera has none.
void Receiver::await_frame(Lock& lock) {
  silent_since_ = Clock::now();
  while (!newest_ && !has_ended_ && !is_stopped_) {
    has_changed_.wait_for(lock, kCheckPeriod);
    const bool is_silent =
        Clock::now() - silent_since_ > (stream_.is_live ? kLiveSilence : kOtherSilence);
    if (is_silent && is_connected_ && source_.kind != Source::Kind::StandardInput) {
      has_fallen_silent_ = true;
      connection_->interrupt();
    }
    lock.unlock();
    options_.check();
    lock.lock();
  }
}

std::optional<Frame> Receiver::next() {
  Lock lock(mutex_);
  await_frame(lock);
  if (is_stopped_) return std::nullopt;
  if (!newest_ && failure_) std::rethrow_exception(failure_);
  has_changed_.notify_all();
  return std::exchange(newest_, std::nullopt);
}

void Receiver::give_up(const std::string& what) const {
  const std::string complaints = connection_->complaints();
  fail(source_.kind == Source::Kind::StandardInput ? KEEL_INVALID_INPUT : KEEL_IO, "\"{}\" {}: {}",
       source_.name, what,
       has_fallen_silent_   ? "it sends nothing"
       : complaints.empty() ? "it gives no frames"
                            : complaints);
}

void Receiver::receive() {
  if (!connect()) give_up("cannot be read");
  for (;;) {
    pass_frames();
    const bool has_ended_well = disconnect();
    if (!stream_.is_live || source_.kind == Source::Kind::StandardInput ||
        options_.reconnect_seconds == 0) {
      if (!has_ended_well) give_up("broke off");
      return;
    }
    const Clock::time_point lost = Clock::now();
    for (bool is_first = true; is_first || !connect(); is_first = false) {
      Lock lock(mutex_);
      if (is_stopped_) return;
      if (Clock::now() - lost > Seconds(options_.reconnect_seconds))
        give_up(
            format("was lost, and not back within {} s (--reconnect)", options_.reconnect_seconds));
      if (is_first) options_.warn(format("\"{}\" was lost; reconnecting", source_.name));
      if (has_changed_.wait_for(lock, kRetryPeriod, [&] { return is_stopped_; })) return;
    }
    options_.warn(format("\"{}\" is back after {:.1f} s", source_.name,
                         Seconds(Clock::now() - lost).count()));
  }
}

bool Receiver::connect() {
  {
    const Lock lock(mutex_);
    connection_.emplace(source_, stream_.release, yuv_);
    is_connected_ = true;
    has_fallen_silent_ = false;
    silent_since_ = Clock::now();
    if (is_stopped_) connection_->interrupt();
  }
  VideoStream described = stream_;
  if (!connection_->describe(described)) {
    disconnect();
    return false;
  }
  if (yuv_) return true;
  described.is_live = options_.is_live ? *options_.is_live
                                       : source_.kind == Source::Kind::Camera ||
                                             (source_.kind == Source::Kind::Address &&
                                              !connection_->has_duration() && !source_.has_size());
  yuv_ = Yuv::of(described).value();
  first_arrival_ = Clock::now();
  const Lock lock(mutex_);
  stream_ = std::move(described);
  return true;
}

bool Receiver::disconnect() {
  const Lock lock(mutex_);
  is_connected_ = false;
  if (is_stopped_ || has_fallen_silent_) return is_stopped_;
  const bool has_succeeded = connection_->end();
  const bool is_damaged = !connection_->complaints().empty();
  return has_succeeded && (!is_damaged || stream_.is_live || options_.tolerates_damage);
}

// A live frame's time is counted from the first frame of all, by the clock where the source has no
// times or they start anew.
void Receiver::pass_frames() {
  constexpr double kLeastStep = 0.002;
  const bool goes_by_clock = stream_.is_live && !connection_->has_times();
  std::optional<double> offset;
  for (double own = 0;;) {
    const Tensor planes = spares.take(KEEL_UINT8, {yuv_->sample_count(stream_.size)});
    if (!connection_->read(planes, own)) return;
    if (!stream_.is_live && !options_.tolerates_damage && !connection_->complaints().empty())
      fail(KEEL_INVALID_INPUT,
           "\"{}\" is damaged, and --tolerate-damage would use what is left: {}", source_.name,
           connection_->complaints());
    if (!last_seconds_) {
      offset = -own;
    } else if (goes_by_clock || !offset || own + *offset <= *last_seconds_) {
      const double now = Seconds(Clock::now() - first_arrival_).count();
      offset = (stream_.is_live ? std::max(now, *last_seconds_ + kLeastStep)
                                : *last_seconds_ + stream_.period.value()) -
               own;
    }
    last_seconds_ = own + *offset;
    // Of a segment that came at once, all frames but the last would be dropped.
    const bool is_paced = stream_.is_live && connection_->is_segmented();
    const auto due =
        std::chrono::duration_cast<Clock::duration>(Seconds(is_paced ? *last_seconds_ : 0));
    if (!deliver({planes, *last_seconds_}, first_arrival_ + due)) return;
  }
}

bool Receiver::deliver(Frame frame, Clock::time_point due) {
  Lock lock(mutex_);
  if (due > Clock::now())
    has_changed_.wait_until(lock, std::min(due, Clock::now() + 1s), [&] { return is_stopped_; });
  has_changed_.wait(lock, [&] { return is_stopped_ || stream_.is_live || !newest_; });
  if (newest_) {
    spares.give(newest_->pixels);
    ++dropped_;
  }
  if (stream_.is_live) frame.dropped = dropped_;
  newest_ = std::move(frame);
  has_changed_.notify_all();
  return !is_stopped_;
}

}  // namespace keel::vision
