// Long work: its time limit, its interruption, and its progress on a terminal.
#pragma once

#include <atomic>
#include <chrono>
#include <string>

#include "keel/keel.hpp"

namespace keel::cli {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// While it lives, the time limit or a signal to stop makes this thread's calls throw `cancelled`,
// so that unfinished files are removed. A second signal ends the process.
class Interruptible {
 public:
  explicit Interruptible(double time_limit);
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

  // For long work that calls no engine: throws `cancelled` if such a call would.
  static void check();
  // For other threads to obey. Outside such work, it is one that nothing requests.
  static Cancellation cancellation();

 private:
  static void request_stop();

  static inline std::atomic<Interruptible*> current_;
  double time_limit_;
  Stopwatch watch_;
  std::atomic<bool> is_stopped_ = false;
  Cancellation cancellation_;
  Cancellation::Scope scope_;
};

// One line on standard error, if that is a terminal.
class Progress {
 public:
  // `total` is 0 if it is unknown.
  Progress(int64_t total, std::string unit);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear_status(); }

  // `dropped` counts those of a live source that have been left out.
  void advance(int64_t dropped = 0);

 private:
  static void clear_status();

  int64_t total_;
  std::string unit_;
  int64_t done_ = 0;
  Stopwatch since_first_;  // The first takes longer, as it compiles.
  double shown_seconds_ = 0;
};

}  // namespace keel::cli
