#pragma once

#include <list>
#include <memory>
#include <string>
#include <vector>

#include "runtime/engine.h"

namespace keel::core {

struct ProfileEntry {
  KernelTime time;
  std::vector<OriginPtr> origins;
};

// One arena, one stream, and the runs that are ready in them. One call at a time.
class Session {
 public:
  explicit Session(std::shared_ptr<Engine> engine);

  Engine& engine() const { return *engine_; }
  // In the model's order.
  std::vector<Tensor> run(const Feed& feed);
  // These repeat the last run, on the inputs that it left on the device.
  double time();
  std::vector<ProfileEntry> profile();

 private:
  struct Ready {
    Planned planned;
    std::vector<Extents> input_shapes;
    std::unique_ptr<Runner> runner;
  };

  // Puts the feed's run first in `ready_`.
  Ready& select(const Feed& feed);
  void make_room(const Planned& planned);
  Ready& last();

  std::shared_ptr<Engine> engine_;
  std::unique_ptr<Stream> stream_;
  Allocator::Memory arena_{nullptr, Allocator::Release{}};
  std::list<Ready> ready_;  // The last used first.
  bool can_repeat_ = false;
};

}  // namespace keel::core
