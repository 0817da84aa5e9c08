// Work that goes on beside the caller's.
#pragma once

#include <deque>
#include <future>
#include <memory>
#include <utility>

namespace keel::cli {

// Each task has a thread, or runs when it is taken if the system has none to give. Results, and
// exceptions, are taken in the order of the tasks. Its destructor waits for those that are running.
template <typename Result>
class Overlap {
 public:
  template <typename Task>
  void start(Task task) {
    // libstdc++ moves the task into the thread that it cannot start, and then defers what is left.
    // So it is given one that a move leaves whole.
    const auto shared = std::make_shared<Task>(std::move(task));
    const auto run = [shared] { return (*shared)(); };
    results_.push_back(std::async(std::launch::async | std::launch::deferred, run));
  }
  Result take() {
    std::future<Result> first = std::move(results_.front());
    results_.pop_front();
    return first.get();
  }
  size_t size() const { return results_.size(); }

 private:
  std::deque<std::future<Result>> results_;
};

}  // namespace keel::cli
