// Work that goes on beside the caller's.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <thread>
#include <vector>

namespace keel::cli {

// Tasks start in order, on threads that obey the command's time limit and interruption. If the
// system has no thread to give, the caller runs them. The destructor drops those that have not
// started, and waits for the others.
class Workers {
 public:
  explicit Workers(size_t most_threads) : most_threads_(most_threads) {}
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  template <typename Task>
  auto start(Task task) {
    const auto packaged = std::make_shared<std::packaged_task<decltype(task())()>>(std::move(task));
    auto result = packaged->get_future();
    enqueue([packaged] { (*packaged)(); });
    return result;
  }
  size_t most_threads() const { return most_threads_; }
  void allow(size_t threads) { most_threads_ = std::max(most_threads_, threads); }

 private:
  void enqueue(std::function<void()> task);
  void serve();

  size_t most_threads_;
  std::vector<std::thread> threads_;
  std::mutex mutex_;  // For the rest.
  std::condition_variable has_news_;
  std::deque<std::function<void()>> waiting_;
  size_t unfinished_ = 0;
  bool is_ending_ = false;
};

// The result of the oldest task, or its exception.
template <typename Result>
Result take_first(std::deque<std::future<Result>>& results) {
  std::future<Result> first = std::move(results.front());
  results.pop_front();
  return first.get();
}

}  // namespace keel::cli
