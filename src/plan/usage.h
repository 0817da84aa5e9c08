// Where a plan's memory goes, for people to read.
#pragma once

#include <vector>

#include "plan/run_plan.h"

namespace keel::core {

// Of one sweep, in the tile that needs most.
struct SweepUsage {
  enum class Kind : uint8_t { Kept, Tensor, Workspace };
  struct PlacedBuffer {
    Kind kind = Kind::Tensor;
    OriginPtr origin;
    Block block;
  };

  size_t tiles = 1;
  int64_t arena_bytes = 0;
  int64_t kept_bytes = 0;
  std::vector<OriginPtr> steps;
  std::vector<PlacedBuffer> buffers;  // Their lives are within `steps`.
};

std::vector<SweepUsage> usage_of(const RunPlan& plan, const Program& program);

}  // namespace keel::core
