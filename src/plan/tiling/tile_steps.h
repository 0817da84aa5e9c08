// A sweep's steps, written once for all its tiles. What differs between tiles is a symbol, so they
// share their kernels.
#pragma once

#include <vector>

#include "plan/tiling/bands.h"

namespace keel::core::tiling {

struct TileSteps {
  TileSteps(const Dataflow& flow, const std::vector<TileFootprint>& tiles);

  // Without their loop nests. A producer whose window wraps has a step for each piece.
  std::vector<Step> steps;
  // Both are by tile.
  std::vector<std::vector<size_t>> runs;  // Which of the steps.
  std::vector<Bindings> bindings;
};

}  // namespace keel::core::tiling
