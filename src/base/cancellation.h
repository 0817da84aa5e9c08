// Stopping a call partway. Long work polls; nothing is interrupted.
#pragma once

#include <atomic>

namespace keel::core {

// Takes effect once it is requested or its time has passed, and for good. Any thread may call it.
class Cancellation {
 public:
  Cancellation() = default;
  // From now. Infinity is no limit.
  explicit Cancellation(double seconds);

  void request() { requested_.store(true, std::memory_order_relaxed); }
  // Throws `cancelled` if it has taken effect.
  void check() const;

 private:
  std::atomic<bool> requested_ = false;
  bool has_limit_ = false;
  double seconds_ = 0;
  double start_ = 0;
};

// While it lives, this thread's work obeys the cancellation, which may be null.
class CancellationScope {
 public:
  explicit CancellationScope(const Cancellation* cancellation);
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;
  ~CancellationScope();

  // For the threads that help this one.
  static const Cancellation* current();

 private:
  const Cancellation* outer_;
};

// Throws `cancelled` if the call in progress on this thread is to stop. Under a time limit it
// reads the clock.
void check_cancelled();

}  // namespace keel::core
