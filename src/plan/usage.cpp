#include "plan/usage.h"

#include <algorithm>

namespace keel::core {

std::vector<SweepUsage> usage_of(const RunPlan& plan, const Program& program) {
  using Kind = SweepUsage::Kind;
  std::vector<SweepUsage> all;
  for (const Sweep& sweep : plan.sweeps) {
    const Plan& tile = sweep.fullest().plan;
    if (tile.steps.empty()) continue;
    SweepUsage& usage = all.emplace_back(SweepUsage{sweep.tiles.size(), tile.arena_bytes});
    const auto add = [&](Kind kind, const OriginPtr& origin, Block block) {
      if (block.bytes == 0 || block.is_outside) return;
      block.life = block.life.clip(std::ssize(tile.steps));
      usage.buffers.push_back({kind, origin, block});
      if (kind == Kind::Kept) usage.kept_bytes += block.bytes;
    };
    for (BufferId id = 0; id < tile.buffers.size(); ++id)
      add(std::ranges::count(sweep.kept, id) > 0 ? Kind::Kept : Kind::Tensor,
          program.buffers[id].origin, tile.buffers[id]);
    for (const PlannedStep& planned : tile.steps)
      add(Kind::Workspace, usage.steps.emplace_back(planned.step->node->origins.front()),
          planned.workspace);
  }
  return all;
}

}  // namespace keel::core
