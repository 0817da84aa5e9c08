#include "runtime/plan_runner.h"

namespace keel::core {
namespace {

void add_to(Profile& profile, Runner& runner, const Plan& plan) {
  auto task = plan.tasks.begin();
  for (const KernelTime& time : runner.profile()) {
    const Step& step = *task++->step;
    ProfileEntry& total =
        profile.try_emplace(step.value, KernelTime{time.kernel}, step.origins).first->second;
    const tiling::Workload work = tiling::workload_of(step, plan.bindings);
    total.time.milliseconds += time.milliseconds;
    total.work.operations += work.operations;
    total.work.bytes += work.bytes;
  }
}

}  // namespace

PlanRunner::PlanRunner(const Schedule& schedule, RunPlan plan, Courier& courier)
    : schedule_(schedule), plan_(std::move(plan)), courier_(courier) {
  for (const Sweep& sweep : plan_.sweeps)
    for (const Tile& tile : sweep.tiles) tiles_.push_back(&tile);
}

void PlanRunner::use(Memory memory) {
  if (memory != memory_) runners_.clear();
  memory_ = std::move(memory);
}

double PlanRunner::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                       Profile* profile) {
  courier_.reserve_parking(plan_.parked_bytes);
  try {
    return run_tiles(inputs, outputs, profile);
  } catch (...) {
    courier_.abandon();
    throw;
  }
}

double PlanRunner::run_tiles(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                             Profile* profile) {
  std::byte* const arena = memory_.arena;
  double milliseconds = 0;
  for (size_t i = 0; i < tiles_.size(); ++i) {
    check_cancelled();
    const Tile& tile = *tiles_[i];
    courier_.load(tile, false, arena, inputs);
    milliseconds += courier_.finish();
    if (i == runners_.size())
      runners_.push_back(courier_.stream().prepare(
          tile.plan.launches(schedule_, memory_.weights, arena, memory_.outside),
          arena + Plan::kReserved.offset));
    if (profile) add_to(*profile, *runners_[i], tile.plan);

    if (i > 0) courier_.store(*tiles_[i - 1], true, arena, outputs);
    if (i + 1 < tiles_.size()) courier_.load(*tiles_[i + 1], true, arena, inputs);
    milliseconds += runners_[i]->run();
    courier_.store(tile, false, arena, outputs);
  }
  return milliseconds + courier_.finish();
}

}  // namespace keel::core
