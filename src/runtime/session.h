#pragma once

#include <memory>
#include <vector>

#include "runtime/executor.h"

namespace keel::core {

// One stream, and the memory of one run at a time.
class Session {
 public:
  explicit Session(std::shared_ptr<Engine> engine);

  Engine& engine() const { return *engine_; }
  // In the model's order.
  std::vector<Tensor> run(const Feed& feed, const Delivery& delivery = {});
  // These repeat the last run. A tiled one reads its inputs again, so they must still exist.
  double time() { return last().time(); }
  std::vector<ProfileEntry> profile();

 private:
  void meet_caller_on_device(const Feed& feed, const Delivery& delivery) const;
  Executor& last();

  std::shared_ptr<Engine> engine_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<Courier> courier_;
  std::unique_ptr<Executor> executor_;
  bool is_staged_ = false;
  bool can_repeat_ = false;
};

}  // namespace keel::core
