// Runs a RunPlan in one arena, and keeps its kernels prepared for the next time.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "plan/tiling/cost.h"
#include "runtime/run_options.h"
#include "runtime/tile_copier.h"

namespace keel::core {

struct ProfileEntry {
  KernelTime time;
  std::vector<OriginPtr> origins;
  tiling::Workload work;
};

// Each step's time, summed over its tiles and repeats.
using Profile = std::map<ValueId, ProfileEntry>;

// A model's inputs or outputs, in the order of its graph.
struct PortTensors {
  std::vector<Tensor> tensors;  // An output whose tensor has no memory is left in the arena.
  std::vector<bool> are_usable_in_place;  // Those on the device may be. Empty if none is.
  Progress progress;                      // Of outputs.
};

class PlanRunner {
 public:
  // The schedule's owner must keep the weights alive too.
  PlanRunner(std::shared_ptr<const Schedule> schedule, std::shared_ptr<const RunPlan> plan,
             Addresses addresses);

  const RunPlan& plan() const { return *plan_; }
  // Whether its kernels are prepared and have been launched, so that a run need not block.
  bool is_warm() const { return is_warm_; }
  // Whether the last run left all its inputs in the arena.
  bool has_inputs() const { return addresses_.outside.empty(); }

  // Of a plan that is not tiled: where its last run had a buffer.
  const std::byte* address_of(BufferId id) const {
    return tiles_.front().tile->plan.address_of(id, addresses_);
  }

  // The memory of the buffers that are not in the arena, as a stage's registers are not.
  void use_outside(std::map<BufferId, std::byte*> outside);
  // Prepares the kernels without any inputs, but for tiles that read on the host.
  void warm_up(Stream& stream);
  // Queues a whole run. A tiled one has ended when this returns.
  void run(Stream& stream, const PortTensors& inputs, const PortTensors& outputs,
           std::byte* parking, Profile* profile = nullptr);
  // Runs it again, and returns the milliseconds of all but the copies of inputs and outputs. Only
  // a tiled run reads `inputs`.
  double repeat(Stream& stream, std::span<const Tensor> inputs, std::byte* parking,
                Profile* profile);

 private:
  struct PreparedTile {
    const Tile* tile = nullptr;
    std::unique_ptr<Runner> runner;
    bool has_moved = false;  // Then the runner has the addresses of an earlier run.
  };

  void use_in_place(const PortTensors& inputs, const PortTensors& outputs);
  Runner& runner_of(PreparedTile& prepared, Stream& stream, Profile* profile);
  double run_tiles(Stream& stream, TileCopier copier, const PortTensors& outputs, Profile* profile);
  // Once all copies have ended that began before tile `next`.
  void report_progress(size_t next, const PortTensors& outputs) const;

  std::shared_ptr<const Schedule> schedule_;
  std::shared_ptr<const RunPlan> plan_;
  Addresses addresses_;
  std::vector<PreparedTile> tiles_;    // Through all sweeps.
  std::vector<const Copy*> in_place_;  // Those that a tensor's own memory can stand in for.
  bool is_warm_ = false;
};

}  // namespace keel::core
