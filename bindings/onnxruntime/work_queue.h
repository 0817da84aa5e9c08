#pragma once

#include <functional>
#include <memory>
#include <thread>
#include <vector>

namespace keel::ort {

// Does jobs on a few threads of its own, which start as they are needed. Any thread may call it.
class WorkQueue {
 public:
  WorkQueue();
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;
  // Waits for all other jobs, so a job may destroy its own queue.
  ~WorkQueue();

  // `job` must not throw.
  void push(std::function<void()> job);

 private:
  struct State;

  std::shared_ptr<State> state_;
  std::vector<std::thread> threads_;
};

}  // namespace keel::ort
