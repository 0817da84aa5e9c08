#include "cli/workers.h"

#include <utility>

#include "cli/progress.h"

namespace keel::cli {

Workers::~Workers() {
  {
    const std::scoped_lock lock(mutex_);
    is_ending_ = true;
    waiting_.clear();
  }
  has_news_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Workers::enqueue(std::function<void()> task) {
  std::unique_lock lock(mutex_);
  try {
    if (threads_.size() < std::min(unfinished_ + 1, most_threads_))
      threads_.emplace_back([this] { serve(); });
  } catch (const std::system_error&) {
    if (threads_.empty()) return task();
  }
  ++unfinished_;
  waiting_.push_back(std::move(task));
  lock.unlock();
  has_news_.notify_one();
}

void Workers::serve() {
  const Cancellation::Scope scope(Interruptible::cancellation());
  for (std::unique_lock lock(mutex_);; --unfinished_) {
    has_news_.wait(lock, [&] { return is_ending_ || !waiting_.empty(); });
    if (is_ending_) return;
    std::function<void()> task = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
  }
}

}  // namespace keel::cli
