#include "cli/progress.h"

#include <atomic>
#include <cmath>
#include <csignal>

#include "cli/terminal.h"
#include "vision/text.h"

namespace keel::cli {
namespace {

constexpr int kStopSignals[] = {SIGINT, SIGTERM, SIGHUP};
std::atomic<const Cancellation*> on_signal;

void request_stop(int number) {
  std::signal(number, SIG_DFL);
  if (const Cancellation* cancellation = on_signal) cancellation->request();
}

}  // namespace

Interruptible::Interruptible(double time_limit) : cancellation_(time_limit), scope_(cancellation_) {
  on_signal = &cancellation_;
  // One that the shell has set to be ignored stays so.
  for (const int number : kStopSignals)
    if (std::signal(number, request_stop) == SIG_IGN) std::signal(number, SIG_IGN);
}

Interruptible::~Interruptible() { on_signal = nullptr; }

Progress::Progress(int64_t total, std::string unit) : total_(total), unit_(std::move(unit)) {
  show_status("Starting...");
}

void Progress::clear_status() { show_status(""); }

void Progress::advance() {
  constexpr double kPeriod = 0.2;
  if (++done_ == 1) since_first_ = {};
  const double seconds = since_first_.seconds();
  if (seconds < shown_seconds_ + kPeriod) return;
  shown_seconds_ = seconds;
  const double rate = static_cast<double>(done_ - 1) / seconds;
  if (total_ < done_)
    return show_status(vision::format("{} {}, {:.1f} a second", done_, unit_, rate));
  const int64_t left = std::llround(static_cast<double>(total_ - done_) / rate);
  show_status(vision::format("{} of {} {} ({}%), {:.1f} a second, {}:{:02}:{:02} left", done_,
                             total_, unit_, 100 * done_ / total_, rate, left / 3600, left / 60 % 60,
                             left % 60));
}

}  // namespace keel::cli
