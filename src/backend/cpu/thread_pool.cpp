#include "backend/cpu/thread_pool.h"

#include <chrono>

#include "base/error.h"

namespace keel::core::cpu {
namespace {

// Longer than most gaps between a model's kernels, and short enough to cost an idle process
// nothing.
constexpr std::chrono::microseconds kSpinTime{500};

// Polls for a moment, then lets any other thread have the core.
template <typename Condition>
bool poll(const Condition& holds) {
  for (int attempt = 0; attempt < 64; ++attempt) {
    if (holds()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }
  std::this_thread::yield();
  return false;
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  try {
    while (this->threads() < threads) workers_.emplace_back([this] { serve(); });
  } catch (const std::exception& error) {
    stop();
    fail(Code::OutOfMemory, "cannot start {} threads: {}", int64_t{threads},
         std::string(error.what()));
  }
}

void ThreadPool::Job::take_part() noexcept {
  int64_t task = next_task++;
  if (task >= tasks) return;
  const int seat = next_seat++;
  const CancellationScope scope(cancellation);
  try {
    for (; task < tasks && !failed; task = next_task++) {
      check_cancelled();
      call(body, task, seat);
    }
  } catch (...) {
    if (!failed.exchange(true)) error = std::current_exception();
  }
}

void ThreadPool::run(Job& job) {
  const bool shared = job.tasks > 1 && !workers_.empty() && !taken_.exchange(true);
  if (shared) {
    job_ = &job;
    announce();
  }
  job.take_part();
  if (shared) {
    job_ = nullptr;
    while (!poll([this] { return visitors_ == 0; })) continue;
    taken_ = false;
  }
  if (job.error) std::rethrow_exception(job.error);
}

void ThreadPool::serve() {
  for (uint64_t seen = 0;;) {
    await_news(seen);
    seen = announcements_;
    if (stopping_) return;
    ++visitors_;
    if (Job* job = job_) job->take_part();
    --visitors_;
  }
}

void ThreadPool::await_news(uint64_t seen) {
  const auto has_news = [&] { return announcements_ != seen; };
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (std::chrono::steady_clock::now() < deadline)
    if (poll(has_news)) return;
  std::unique_lock lock(sleep_mutex_);
  ++sleepers_;
  wake_.wait(lock, has_news);
  --sleepers_;
}

void ThreadPool::announce() {
  ++announcements_;
  if (sleepers_ == 0) return;
  const std::lock_guard lock(sleep_mutex_);
  wake_.notify_all();
}

void ThreadPool::stop() noexcept {
  stopping_ = true;
  announce();
  for (std::thread& worker : workers_) worker.join();
}

}  // namespace keel::core::cpu
