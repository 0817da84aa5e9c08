// Runs a RunPlan, and keeps its tiles' kernels ready for the next time.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "plan/tiling/effort.h"
#include "runtime/courier.h"

namespace keel::core {

struct ProfileEntry {
  KernelTime time;
  std::vector<OriginPtr> origins;
  tiling::Workload work;
};

// Each step's time, summed over its tiles and repeats.
using Profile = std::map<ValueId, ProfileEntry>;

class PlanRunner {
 public:
  struct Memory {
    std::byte* weights = nullptr;
    std::byte* arena = nullptr;
    std::map<BufferId, std::byte*> outside;

    bool operator==(const Memory&) const = default;
  };

  PlanRunner(const Schedule& schedule, RunPlan plan, Courier& courier);

  const RunPlan& plan() const { return plan_; }
  void use(Memory memory);
  // With no inputs, the device has them; with no outputs, they are not fetched. Returns the
  // milliseconds of all but the copies of inputs and outputs.
  double run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
             Profile* profile = nullptr);

 private:
  double run_tiles(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                   Profile* profile);

  const Schedule& schedule_;
  RunPlan plan_;
  Courier& courier_;
  Memory memory_;
  std::vector<const Tile*> tiles_;                // Through all sweeps.
  std::vector<std::unique_ptr<Runner>> runners_;  // By tile.
};

}  // namespace keel::core
