// A sweep's steps, written once for all its tiles. What differs between tiles is a symbol, so they
// share their kernels.
#pragma once

#include <vector>

#include "plan/tiling/bands.h"

namespace keel::core::tiling {

struct TileSteps {
  TileSteps(const Dataflow& flow, const std::vector<TileFootprint>& tiles);

  std::vector<Step> steps;         // Without their loop nests.
  std::map<size_t, size_t> index;  // Of each producer's step.
  std::vector<Bindings> bindings;  // By tile.
};

}  // namespace keel::core::tiling
