// The two ways to run a variant. An executor keeps its memory, and what it has made ready in it,
// for the runs that follow.
#pragma once

#include <memory>
#include <vector>

#include "runtime/engine.h"

namespace keel::core {

struct ProfileEntry {
  KernelTime time;
  std::vector<OriginPtr> origins;
};

class Executor {
 public:
  virtual ~Executor() = default;
  virtual std::vector<Tensor> run(const std::shared_ptr<Variant>& variant, const Feed& feed) = 0;
  // These repeat the last run, which must have succeeded, on the inputs that it left on the device.
  virtual double time() = 0;
  virtual std::vector<ProfileEntry> profile() = 0;
};

// For a variant of one stage: one arena, planned before anything runs.
std::unique_ptr<Executor> make_whole_executor(Engine& engine, Stream& stream);
// For one with pauses: each stage is planned when its sizes are known.
std::unique_ptr<Executor> make_staged_executor(Engine& engine, Stream& stream);

// One entry for each of the plan's tasks.
std::vector<ProfileEntry> profile_of(Runner& runner, const Plan& plan);

}  // namespace keel::core
