#pragma once

#include <atomic>
#include <cstdint>
#include <exception>

#include "base/cancellation.h"
#include "platform/fork.h"

namespace keel::core::cpu {

// The calling thread and `threads - 1` workers, which sleep soon after their last task. It makes do
// with fewer if the system refuses a thread, and a forked child starts workers of its own.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return threads_; }

  // Calls body(task, thread_index) for each task in [0, tasks), and allocates nothing. Calls that
  // overlap have different indices, all below min(tasks, threads()). If one throws, or the call is
  // cancelled, tasks not yet begun are dropped and the caller gets the exception. Whoever finds the
  // workers taken works alone, and for each such caller one worker rests.
  //
  // Each thread starts on the same stretch of the tasks every time, so a kernel finds in its cache
  // what the one before left there. It then takes what others have left, from their far ends.
  template <typename Body>
  void run(int64_t tasks, const Body& body) {
    Job job{tasks, &body, [](const void* erased, int64_t task, int thread_index) {
              (*static_cast<const Body*>(erased))(task, thread_index);
            }};
    run(job);
  }

 private:
  class Workers;

  struct Job {
    int64_t tasks;
    const void* body;
    void (*call)(const void* body, int64_t task, int thread_index);
    const Cancellation* cancellation = CancellationScope::current();
    int thread_count = 1;
    int64_t claim = 1;  // How many tasks are taken at a time.
    std::atomic<bool> failed = false;
    std::exception_ptr error = nullptr;

    void perform(int64_t begin, int64_t end, int thread_index) noexcept;
  };

  void run(Job& job);

  int threads_;
  os::PerProcess<Workers> workers_;
};

}  // namespace keel::core::cpu
