#include "cli/progress.h"

#include <cmath>

#include "cli/terminal.h"
#include "platform/console.h"
#include "vision/text.h"

namespace keel::cli {

void Interruptible::request_stop() {
  if (Interruptible* const work = current_) {
    work->is_stopped_ = true;
    work->cancellation_.request();
  }
}

Interruptible::Interruptible(double time_limit)
    : time_limit_(time_limit), cancellation_(time_limit), scope_(cancellation_) {
  current_ = this;
  core::os::on_stop_request(request_stop);
}

Interruptible::~Interruptible() { current_ = nullptr; }

void Interruptible::check() {
  const Interruptible* const work = current_;
  if (work && work->is_stopped_) throw Error(KEEL_CANCELLED, "the work was cancelled");
  if (work && work->watch_.seconds() > work->time_limit_)
    throw Error(KEEL_CANCELLED, "the time limit passed");
}

Cancellation Interruptible::cancellation() {
  const Interruptible* const work = current_;
  return work ? work->cancellation_ : Cancellation();
}

Progress::Progress(int64_t total, std::string unit) : total_(total), unit_(std::move(unit)) {
  show_status("Starting...");
}

void Progress::clear_status() { show_status(""); }

void Progress::advance(int64_t dropped) {
  constexpr double kPeriod = 0.2;
  if (++done_ == 1) since_first_ = {};
  const double seconds = since_first_.seconds();
  if (seconds < shown_seconds_ + kPeriod) return;
  shown_seconds_ = seconds;
  const double rate = static_cast<double>(done_ - 1) / seconds;
  if (total_ < done_)
    return show_status(vision::format("{} {}, {:.1f} a second{}", done_, unit_, rate,
                                      dropped > 0 ? vision::format(", {} dropped", dropped) : ""));
  const int64_t left = std::llround(static_cast<double>(total_ - done_) / rate);
  show_status(vision::format("{} of {} {} ({}%), {:.1f} a second, {}:{:02}:{:02} left", done_,
                             total_, unit_, 100 * done_ / total_, rate, left / 3600, left / 60 % 60,
                             left % 60));
}

}  // namespace keel::cli
