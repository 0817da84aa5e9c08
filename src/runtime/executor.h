// The two ways to run a variant. An executor keeps its memory, and what it has made ready in it,
// for the runs that follow.
#pragma once

#include <memory>
#include <vector>

#include "runtime/delivery.h"
#include "runtime/engine.h"
#include "runtime/plan_runner.h"

namespace keel::core {

class Executor {
 public:
  virtual ~Executor() = default;
  virtual std::vector<Tensor> run(const std::shared_ptr<Variant>& variant, const Feed& feed,
                                  const Delivery& delivery) = 0;
  // These repeat the last run, which must have succeeded. The profile is by stage.
  virtual double time() = 0;
  virtual std::vector<Profile> profile() = 0;
};

// For a variant of one stage: one arena, planned before anything runs.
std::unique_ptr<Executor> make_whole_executor(Engine& engine, Courier& courier);
// For one with pauses: each stage is planned when its sizes are known.
std::unique_ptr<Executor> make_staged_executor(Engine& engine, Courier& courier);

}  // namespace keel::core
