// Along which axes each buffer can be cut into bands. That is found by tracing thin boxes back
// through the steps' footprints.
#pragma once

#include <vector>

#include "plan/tiling/dataflow.h"

namespace keel::core::tiling {

struct Locality {
  // Those along which a band needs only bands of earlier tensors, as along the batch or an image's
  // rows. They are cut in this order.
  Axes axes;
  // Some step reads much of it for any window of its own, as a warp reads its source.
  bool is_read_anywhere = false;
  bool is_only_sampled = true;  // Any step that does so is a sampler.
  // Some step reads across its bands, as a sum of its lines does, and so wants a sweep of its own.
  bool is_read_across = false;
};

// By BufferId.
std::vector<Locality> find_localities(Dataflow& flow);

}  // namespace keel::core::tiling
