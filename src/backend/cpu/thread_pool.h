#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "base/cancellation.h"

namespace keel::core::cpu {

// The calling thread and `threads - 1` workers, which sleep soon after their last task.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { stop(); }

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls body(task, seat) for each task in [0, tasks), and allocates nothing. Calls that overlap
  // have different seats, all below min(tasks, threads()). If one throws, or the call is
  // cancelled, tasks not yet begun are dropped and the caller gets the exception. Whoever finds the
  // workers taken works alone.
  template <typename Body>
  void run(int64_t tasks, const Body& body) {
    Job job{tasks, &body, [](const void* erased, int64_t task, int seat) {
              (*static_cast<const Body*>(erased))(task, seat);
            }};
    run(job);
  }

 private:
  struct Job {
    int64_t tasks;
    const void* body;
    void (*call)(const void* body, int64_t task, int seat);
    const Cancellation* cancellation = CancellationScope::current();
    std::atomic<int64_t> next_task = 0;
    std::atomic<int> next_seat = 0;
    std::atomic<bool> failed = false;
    std::exception_ptr error = nullptr;

    void take_part() noexcept;
  };

  void run(Job& job);
  void serve();
  void await_news(uint64_t seen);
  void announce();
  void stop() noexcept;

  std::vector<std::thread> workers_;
  std::atomic<bool> taken_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<Job*> job_ = nullptr;
  std::atomic<uint64_t> announcements_ = 0;
  // Workers that may hold a pointer to the job. A job does not wait for those still asleep.
  std::atomic<int> visitors_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::mutex sleep_mutex_;
  std::condition_variable wake_;
};

}  // namespace keel::core::cpu
