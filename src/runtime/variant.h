#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "base/lru_cache.h"
#include "plan/allocator.h"
#include "plan/run_plan.h"
#include "plan/staged_program.h"
#include "runtime/model.h"

namespace keel::core {

// Which stage a plan is of, and the sizes that it was made for.
using PlanKey = std::pair<size_t, Extents>;

// A cache of plans, or of their prepared kernels, has room for this many steps, which take about
// 2 KiB each. A plan's cost is its steps, held within bounds so that 8 to 256 plans fit.
constexpr int64_t kCachedSteps = 1 << 14;
int64_t cache_cost(const RunPlan& plan);

// As the caller gets it, once the sizes that the data decide are bound.
Extents output_shape(const Graph& graph, size_t output, const Bindings& bindings);

// A model, optimised under some assumptions about its inputs. Most models have one variant. One
// whose graph depends on an input's elements has a variant for each value that has been fed.
// Any thread may call it.
class Variant {
 public:
  Variant(const Graph& graph, Assumptions assumed, const Target& target,
          const Calibration* calibration);

  // The graph that has the model's inputs and outputs.
  const Graph& ports() const;
  // Throws `invalid_input` if the shapes do not fit.
  Bindings bind(const Feed& feed) const;
  const Schedule& schedule(size_t stage = 0) const { return *staged.stages[stage].schedule; }
  // Throws `out_of_memory` if the host has no room for the outputs, which no budget would help.
  int64_t output_bytes(const Bindings& bindings) const;

  // Null if there is none.
  std::shared_ptr<const RunPlan> find_plan(const PlanKey& key);
  std::shared_ptr<const RunPlan> keep_plan(const PlanKey& key, RunPlan plan);
  void drop_plans();

  // Where its weights are on the device. The engine's WeightStore fills this in.
  struct Weights {
    std::vector<std::vector<std::byte*>> addresses;  // By stage. Empty until there is memory.
    std::vector<std::shared_ptr<Allocator::Memory>> blocks;
    std::atomic<bool> are_uploaded = false;
  };

  Assumptions assumptions;
  StagedProgram staged;
  // An output's shape depends on a held count, so an enqueued run must block.
  bool has_counted_outputs = false;
  Weights weights;
  std::atomic<bool> is_evicted = false;  // By the engine, so no new run will ask for it.

 private:
  std::mutex mutex_;
  LruCache<PlanKey, std::shared_ptr<const RunPlan>> plans_{kCachedSteps};
};

}  // namespace keel::core
