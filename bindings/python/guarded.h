#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <mutex>

namespace keel::python {

// An object that takes one call at a time, which Python's threads may all reach.
template <typename T>
class Guarded {
 public:
  template <typename... Args>
  explicit Guarded(const Args&... arguments) : object_(arguments...) {}

  // `work` runs without the GIL.
  template <typename Work>
  auto use(const Work& work) {
    const nanobind::gil_scoped_release released;
    const std::scoped_lock lock(mutex_);
    return work(object_);
  }

 private:
  T object_;
  std::mutex mutex_;
};

}  // namespace keel::python
