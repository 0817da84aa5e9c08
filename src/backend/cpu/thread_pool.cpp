#include "backend/cpu/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <vector>

#include "base/checked.h"

namespace keel::core::cpu {
namespace {

// Longer than most gaps between a model's kernels, and short enough to cost an idle process
// nothing.
constexpr std::chrono::microseconds kSpinTime{500};
constexpr int64_t kMostClaims = 1 << 20;
constexpr size_t kCacheLine = 64;

// Polls for a moment, then lets any other thread have the core.
template <typename Condition>
bool poll(const Condition& holds) {
  for (int attempt = 0; attempt < 256; ++attempt) {
    if (holds()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }
  std::this_thread::yield();
  return false;
}

// The batches of tasks that fall to one thread, and that nobody has taken yet.
class alignas(kCacheLine) Share {
 public:
  void reset(uint32_t begin, uint32_t end) {
    range_.store(uint64_t{end} << 32 | begin, std::memory_order_relaxed);
  }

  std::optional<int64_t> take(bool from_front) {
    for (uint64_t range = range_.load(std::memory_order_relaxed);;) {
      const auto begin = static_cast<uint32_t>(range);
      const auto end = static_cast<uint32_t>(range >> 32);
      if (begin == end) return std::nullopt;
      const uint64_t rest = from_front ? range + 1 : range - (uint64_t{1} << 32);
      if (range_.compare_exchange_weak(range, rest, std::memory_order_relaxed))
        return from_front ? begin : end - 1;
    }
  }

 private:
  std::atomic<uint64_t> range_ = 0;
};

}  // namespace

class ThreadPool::Workers {
 public:
  explicit Workers(int threads);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers() { stop(); }

  // Does the job with the caller, unless there are no workers or another caller has them.
  bool try_to_run(Job& job);

 private:
  void take_part(Job& job, int thread_index);
  void serve(int thread_index);
  void await_news(uint64_t seen);
  void announce();
  void stop() noexcept;

  std::vector<Share> shares_;
  std::vector<std::thread> threads_;
  std::atomic<bool> taken_ = false;
  alignas(kCacheLine) std::atomic<uint64_t> announcements_ = 0;
  std::atomic<Job*> job_ = nullptr;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> sleepers_ = 0;
  // Workers that may hold a pointer to the job. A job does not wait for those still asleep.
  alignas(kCacheLine) std::atomic<int> workers_in_job_ = 0;
  std::mutex sleep_mutex_;
  std::condition_variable wake_;
};

ThreadPool::ThreadPool(int threads) : threads_(threads) { workers_.get(threads); }

ThreadPool::~ThreadPool() = default;

void ThreadPool::run(Job& job) {
  if (job.tasks <= 1 || !workers_.get(threads_).try_to_run(job)) job.perform(0, job.tasks, 0);
  if (job.error) std::rethrow_exception(job.error);
}

void ThreadPool::Job::perform(int64_t begin, int64_t end, int thread_index) noexcept {
  try {
    for (int64_t task = begin; task < end && !failed; ++task) {
      check_cancelled();
      call(body, task, thread_index);
    }
  } catch (...) {
    if (!failed.exchange(true)) error = std::current_exception();
  }
}

ThreadPool::Workers::Workers(int threads) : shares_(threads) {
  try {
    for (int thread_index = 1; thread_index < threads; ++thread_index)
      threads_.emplace_back([this, thread_index] { serve(thread_index); });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): others take their shares.
  } catch (...) {
    stop();
    throw;
  }
}

void ThreadPool::Workers::take_part(Job& job, int thread_index) {
  if (thread_index >= job.thread_count) return;
  const CancellationScope scope(job.cancellation);
  for (int step = 0; step < job.thread_count; ++step) {
    Share& share = shares_[(thread_index + step) % job.thread_count];
    while (const std::optional<int64_t> claim = share.take(step == 0))
      job.perform(*claim * job.claim, std::min((*claim + 1) * job.claim, job.tasks), thread_index);
  }
}

bool ThreadPool::Workers::try_to_run(Job& job) {
  if (threads_.empty() || taken_.exchange(true)) return false;
  job.thread_count = static_cast<int>(std::min(job.tasks, std::ssize(shares_)));
  job.claim = ceil_div(job.tasks, kMostClaims);
  const int64_t claims = ceil_div(job.tasks, job.claim);
  for (int thread_index = 0; thread_index < job.thread_count; ++thread_index)
    shares_[thread_index].reset(claims * thread_index / job.thread_count,
                                claims * (thread_index + 1) / job.thread_count);
  job_ = &job;
  announce();
  take_part(job, 0);
  job_ = nullptr;
  while (!poll([this] { return workers_in_job_ == 0; })) continue;
  taken_ = false;
  return true;
}

void ThreadPool::Workers::serve(int thread_index) {
  for (uint64_t seen = 0;;) {
    await_news(seen);
    seen = announcements_;
    if (stopping_) return;
    ++workers_in_job_;
    if (Job* job = job_) take_part(*job, thread_index);
    --workers_in_job_;
  }
}

void ThreadPool::Workers::await_news(uint64_t seen) {
  const auto has_news = [&] { return announcements_ != seen; };
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (std::chrono::steady_clock::now() < deadline)
    if (poll(has_news)) return;
  std::unique_lock lock(sleep_mutex_);
  ++sleepers_;
  wake_.wait(lock, has_news);
  --sleepers_;
}

void ThreadPool::Workers::announce() {
  ++announcements_;
  if (sleepers_ == 0) return;
  const std::lock_guard lock(sleep_mutex_);
  wake_.notify_all();
}

void ThreadPool::Workers::stop() noexcept {
  stopping_ = true;
  announce();
  for (std::thread& worker : threads_) worker.join();
}

}  // namespace keel::core::cpu
