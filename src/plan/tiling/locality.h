// What footprints reveal of each buffer when they are probed with thin boxes.
#pragma once

#include <vector>

#include "plan/tiling/dataflow.h"

namespace keel::core::tiling {

struct Locality {
  // Where a band needs only bands of what precedes it, as the batch and an image's rows do. The
  // first is cut first.
  Axes axes;
  // Some step reads much of it for any window of its own, as a warp reads its source.
  bool is_read_anywhere = false;
};

// By BufferId.
std::vector<Locality> find_localities(Dataflow& flow);

}  // namespace keel::core::tiling
