#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <list>
#include <mutex>
#include <numeric>
#include <span>
#include <vector>

namespace keel::core {

// Joins the calls of several threads into batches, each of which is done by one of its own callers.
// No call waits for others to arrive: a batch is short if nothing else is being done. A Job has
// `bool can_join(const Job&) const`.
template <typename Job>
class Batcher {
 public:
  // `lane` is below `lanes`, and no other batch in progress has it.
  using Process = std::function<void(std::span<Job* const> jobs, size_t lane)>;

  Batcher(size_t batch_size, size_t lanes, Process process)
      : batch_size_(batch_size), lanes_(lanes), process_(std::move(process)), free_lanes_(lanes) {
    std::iota(free_lanes_.rbegin(), free_lanes_.rend(), 0);
  }

  // If a batch fails, each of its jobs is tried alone, so a caller gets only its own job's error.
  void run(Job& job) {
    if (!attempt(job, /*is_alone=*/false)) attempt(job, /*is_alone=*/true);
  }

 private:
  struct Call {
    enum class State : uint8_t { Waiting, Leading, Done, Failed };

    Job* job;
    bool is_alone;
    State state = State::Waiting;
    std::condition_variable has_news;
    std::list<Call*> batch;  // If it leads one, as is the next.
    size_t lane = 0;
  };
  using State = typename Call::State;

  bool attempt(Job& job, bool is_alone) {
    Call call{&job, is_alone};
    std::unique_lock lock(mutex_);
    waiting_.push_back(&call);
    start_batches();
    call.has_news.wait(lock, [&] { return call.state != State::Waiting; });
    if (call.state != State::Leading) return call.state == State::Done;

    lock.unlock();
    std::exception_ptr failure;
    try {
      std::vector<Job*> jobs;
      for (const Call* member : call.batch) jobs.push_back(member->job);
      process_(jobs, call.lane);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    free_lanes_.push_back(call.lane);
    start_batches();
    for (Call* member : call.batch) tell(*member, failure ? State::Failed : State::Done);
    if (failure && call.batch.size() == 1) std::rethrow_exception(failure);
    return !failure;
  }

  // The oldest call leads. This allocates nothing, and so cannot fail.
  void start_batches() {
    while (!free_lanes_.empty() &&
           waiting_.size() >= (free_lanes_.size() < lanes_ ? batch_size_ : 1)) {
      Call& leader = *waiting_.front();
      for (auto next = waiting_.begin();
           next != waiting_.end() && leader.batch.size() < batch_size_;) {
        const auto call = next++;
        if (*call == &leader ||
            (!leader.is_alone && !(*call)->is_alone && (*call)->job->can_join(*leader.job)))
          leader.batch.splice(leader.batch.end(), waiting_, call);
      }
      leader.lane = free_lanes_.back();
      free_lanes_.pop_back();
      tell(leader, State::Leading);
    }
  }

  static void tell(Call& call, State state) {
    call.state = state;
    call.has_news.notify_one();
  }

  size_t batch_size_;
  size_t lanes_;
  Process process_;
  std::mutex mutex_;  // For the rest, and for each call's state.
  std::vector<size_t> free_lanes_;
  std::list<Call*> waiting_;
};

}  // namespace keel::core
