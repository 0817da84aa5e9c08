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
// A caller that is between two kernels still needs its core.
constexpr std::chrono::milliseconds kCallerMemory{2};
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

  // Does the job with the caller, or lets the caller do it alone.
  void run(Job& job);

 private:
  using Clock = std::chrono::steady_clock;

  // Fails if another caller has the workers, or all callers leave no core for one.
  bool try_to_share(Job& job);
  void leave_cores_to(int other_callers);
  void take_part(Job& job, int thread_index);
  void serve(int thread_index);
  void await_news(uint64_t seen, int thread_index);
  void announce();
  void stop() noexcept;

  std::vector<Share> shares_;
  std::vector<std::thread> threads_;
  alignas(kCacheLine) std::atomic<int> callers_ = 0;
  std::atomic<bool> taken_ = false;
  Clock::time_point last_crowded_;  // When the other callers last filled the cores left to them.
  alignas(kCacheLine) std::atomic<uint64_t> announcements_ = 0;
  std::atomic<Job*> job_ = nullptr;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> sleepers_ = 0;
  // Threads from this index on are parked: with more threads than cores, one that is put off in the
  // middle of a task would hold up all the others.
  std::atomic<int> on_duty_;
  // Workers that may hold a pointer to the job. A job does not wait for those still asleep.
  alignas(kCacheLine) std::atomic<int> workers_in_job_ = 0;
  std::mutex sleep_mutex_;
  std::condition_variable wake_;
  std::condition_variable unpark_;
};

ThreadPool::ThreadPool(int threads) : threads_(threads) { workers_.get(threads); }

ThreadPool::~ThreadPool() = default;

void ThreadPool::run(Job& job) {
  workers_.get(threads_).run(job);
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

ThreadPool::Workers::Workers(int threads) : shares_(threads), on_duty_(threads) {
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

void ThreadPool::Workers::run(Job& job) {
  if (threads_.empty()) return job.perform(0, job.tasks, 0);
  ++callers_;
  if (job.tasks <= 1 || !try_to_share(job)) job.perform(0, job.tasks, 0);
  --callers_;
}

void ThreadPool::Workers::leave_cores_to(int other_callers) {
  const auto threads = static_cast<int>(shares_.size());
  const int wanted = std::max(threads - other_callers, 1);
  if (wanted == threads && on_duty_ == threads) return;
  const Clock::time_point now = Clock::now();
  if (wanted <= on_duty_) {
    last_crowded_ = now;
    on_duty_ = wanted;
  } else if (now - last_crowded_ > kCallerMemory) {
    const std::lock_guard lock(sleep_mutex_);
    last_crowded_ = now;
    on_duty_ = wanted;
    unpark_.notify_all();
  }
}

bool ThreadPool::Workers::try_to_share(Job& job) {
  if (taken_.exchange(true)) return false;
  leave_cores_to(callers_ - 1);
  job.thread_count = static_cast<int>(std::min<int64_t>(job.tasks, on_duty_));
  if (job.thread_count == 1) {
    taken_ = false;
    return false;
  }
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
    await_news(seen, thread_index);
    seen = announcements_;
    if (stopping_) return;
    ++workers_in_job_;
    if (Job* job = job_) take_part(*job, thread_index);
    --workers_in_job_;
  }
}

void ThreadPool::Workers::await_news(uint64_t seen, int thread_index) {
  if (thread_index >= on_duty_) {
    std::unique_lock lock(sleep_mutex_);
    unpark_.wait(lock, [&] { return thread_index < on_duty_ || stopping_; });
  }
  const auto has_news = [&] { return announcements_ != seen; };
  const auto deadline = Clock::now() + kSpinTime;
  while (Clock::now() < deadline)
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
  {
    const std::lock_guard lock(sleep_mutex_);
    unpark_.notify_all();
  }
  for (std::thread& worker : threads_) worker.join();
}

}  // namespace keel::core::cpu
