// Work that goes on beside the caller's.
#pragma once

#include <deque>
#include <future>
#include <utility>

namespace keel::cli {

// Each task has a thread. Results, and exceptions, are taken in the order of the tasks. Its
// destructor waits for those that are left.
template <typename Result>
class Overlap {
 public:
  template <typename Task>
  void start(Task task) {
    results_.push_back(std::async(std::launch::async | std::launch::deferred, std::move(task)));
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
