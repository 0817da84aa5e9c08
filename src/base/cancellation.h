// Stopping a call partway. Long work polls; nothing is interrupted.
#pragma once

#include <atomic>
#include <chrono>
#include <optional>

namespace keel::core {

// While it lives, this thread's work is cancelled once `requested` is set or the limit has passed.
class CancellationScope {
 public:
  using Seconds = std::chrono::duration<double>;

  // `requested` may be null.
  CancellationScope(const std::atomic<bool>* requested, std::optional<Seconds> limit);
  // Lends another thread's scope, which may be null, to this one.
  explicit CancellationScope(const CancellationScope* lent);
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;
  ~CancellationScope();

  // Null outside any.
  static const CancellationScope* current();
  void check() const;

 private:
  const CancellationScope* outer_;
  const std::atomic<bool>* requested_ = nullptr;
  std::optional<Seconds> limit_;
  std::chrono::steady_clock::time_point start_;
};

// Throws `cancelled` if the call in progress on this thread is to stop. Under a time limit it
// reads the clock.
void check_cancelled();

}  // namespace keel::core
