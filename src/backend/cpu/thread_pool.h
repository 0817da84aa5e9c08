#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <optional>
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

  int threads() const { return static_cast<int>(shares_.size()); }

  // Calls body(task, seat) for each task in [0, tasks), and allocates nothing. Calls that overlap
  // have different seats, all below min(tasks, threads()). If one throws, or the call is
  // cancelled, tasks not yet begun are dropped and the caller gets the exception. Whoever finds the
  // workers taken works alone.
  //
  // Each thread starts on the same stretch of the tasks every time, so a kernel finds in its cache
  // what the one before left there. It then takes what others have left, from their far ends.
  template <typename Body>
  void run(int64_t tasks, const Body& body) {
    Job job{tasks, &body, [](const void* erased, int64_t task, int seat) {
              (*static_cast<const Body*>(erased))(task, seat);
            }};
    run(job);
  }

 private:
  static constexpr size_t kCacheLine = 64;

  struct Job {
    int64_t tasks;
    const void* body;
    void (*call)(const void* body, int64_t task, int seat);
    const Cancellation* cancellation = CancellationScope::current();
    int seats = 1;
    int64_t claim = 1;  // How many tasks are taken at a time.
    std::atomic<bool> failed = false;
    std::exception_ptr error = nullptr;

    void perform(int64_t begin, int64_t end, int seat) noexcept;
  };

  // The claims of one seat that nobody has taken yet.
  class alignas(kCacheLine) Share {
   public:
    void reset(uint32_t begin, uint32_t end);
    std::optional<int64_t> take(bool from_front);

   private:
    std::atomic<uint64_t> range_ = 0;
  };

  void run(Job& job);
  void take_part(Job& job, int seat);
  void serve(int seat);
  void await_news(uint64_t seen);
  void announce();
  void stop() noexcept;

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  std::atomic<bool> taken_ = false;
  alignas(kCacheLine) std::atomic<uint64_t> announcements_ = 0;
  std::atomic<Job*> job_ = nullptr;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> sleepers_ = 0;
  // Workers that may hold a pointer to the job. A job does not wait for those still asleep.
  alignas(kCacheLine) std::atomic<int> visitors_ = 0;
  std::mutex sleep_mutex_;
  std::condition_variable wake_;
};

}  // namespace keel::core::cpu
