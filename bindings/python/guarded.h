#pragma once

#include <atomic>
#include <condition_variable>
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

  // The same for a pipeline's call, of which several may overlap once one has succeeded.
  template <typename Work>
  auto share(const Work& work) {
    if (most_at_once_ == 0)
      return use([&](T& pipeline) {
        auto result = work(pipeline);
        most_at_once_ = pipeline.concurrency();
        return result;
      });
    const Unlocked unlocked;
    const Turn turn(turns_.get(), most_at_once_);
    return work(object_);
  }

 private:
  struct Turns {
    std::mutex mutex;
    std::condition_variable has_room;
    int taken = 0;
  };
  class Turn {
   public:
    Turn(Turns& turns, int most) : turns_(turns) {
      std::unique_lock lock(turns.mutex);
      turns.has_room.wait(lock, [&] { return turns.taken < most; });
      ++turns.taken;
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() {
      const std::scoped_lock lock(turns_.mutex);
      --turns_.taken;
      turns_.has_room.notify_one();
    }

   private:
    Turns& turns_;
  };

  T object_;
  // A child does not wait for its parent's threads.
  core::os::PerProcess<std::mutex> mutex_;
  core::os::PerProcess<Turns> turns_;
  std::atomic<int> most_at_once_ = 0;
};

}  // namespace keel::python
