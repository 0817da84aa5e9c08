#pragma once

#include <functional>
#include <mutex>

#include "platform/fork.h"
#include "python/unlocked.h"

namespace keel::python {

// An object that takes one call at a time, which Python's threads may all reach.
template <typename T>
class Guarded {
 public:
  template <typename... Args>
  explicit Guarded(const Args&... arguments) : object_(arguments...) {}

  // `work` runs without the GIL.
  template <typename Work>
  auto use(const Work& work, const Cancellation* cancellation = nullptr) {
    const Unlocked unlocked(cancellation);
    const std::scoped_lock lock(mutex_.get());
    return work(object_);
  }

 private:
  T object_;
  core::os::PerProcess<std::mutex> mutex_;  // A child does not wait for its parent's threads.
};

}  // namespace keel::python
