#pragma once

#include <memory>
#include <vector>

#include "runtime/executor.h"

namespace keel::core {

// A sequence of runs, one after another. It has a stream, and leases an arena for each run.
class Session {
 public:
  explicit Session(std::shared_ptr<Engine> engine);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  Engine& engine() const { return *engine_; }
  // The outputs are in the model's order.
  std::vector<Tensor> run(const Feed& feed, const RunOptions& run_options = {});
  // For the runs that were enqueued. Throws the first Fault among them.
  void wait() { stream_->wait(); }
  // The feed needs no elements.
  void prepare(const Feed& feed);
  // A run that gives its milliseconds and no outputs. It leaves nothing to repeat.
  double time_run(const Feed& feed);

  // These repeat the last run. They read its inputs again unless its arena still has them.
  double time() { return repeat(nullptr); }
  std::vector<ProfileEntry> profile();

 private:
  struct Input {
    std::string name;
    WeakTensor tensor;
    bool is_on_device;
  };

  template <typename Work>
  void attempt(const Work& work);
  template <typename Work>
  void attempt_with_more_room(const Work& work);
  void check_callers_memory(const Feed& feed, const RunOptions& run_options) const;
  double repeat(std::vector<Profile>* stages);

  std::shared_ptr<Engine> engine_;
  std::vector<std::shared_ptr<const void>> captured_;  // What the caller's graphs use.
  std::unique_ptr<Stream> stream_;
  std::vector<Input> last_inputs_;
  std::vector<Tensor> kept_inputs_;  // For a repeat after another session has had the arena.
  RandomKey random_key_{};  // Of the last run, so that all its attempts and repeats draw alike.
  bool can_repeat_ = false;
};

}  // namespace keel::core
