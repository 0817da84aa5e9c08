#include "onnxruntime/work_queue.h"

#include <condition_variable>
#include <deque>
#include <mutex>

namespace keel::ort {

struct WorkQueue::State {
  // Until the queue is closed and empty.
  void serve() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return is_closed || !jobs.empty(); });
      if (jobs.empty()) return;
      const std::function<void()> job = std::move(jobs.front());
      jobs.pop_front();
      lock.unlock();
      job();
      lock.lock();
      --unfinished;
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> jobs;
  size_t unfinished = 0;
  bool is_closed = false;
};

WorkQueue::WorkQueue() : state_(std::make_shared<State>()) {}

WorkQueue::~WorkQueue() {
  {
    const std::scoped_lock lock(state_->mutex);
    state_->is_closed = true;
  }
  state_->changed.notify_all();
  state_->serve();  // This may be its only thread.
  for (std::thread& thread : threads_)
    thread.get_id() == std::this_thread::get_id() ? thread.detach() : thread.join();
}

void WorkQueue::push(std::function<void()> job) {
  // Enough to overlap a run's copies and callback with other runs, each of which takes an arena.
  constexpr size_t kMostThreads = 4;
  const std::scoped_lock lock(state_->mutex);
  if (!state_->is_closed && threads_.size() <= state_->unfinished && threads_.size() < kMostThreads)
    threads_.emplace_back(&State::serve, state_);
  state_->jobs.push_back(std::move(job));
  ++state_->unfinished;
  state_->changed.notify_one();
}

}  // namespace keel::ort
