// Copying a tile's bands while its neighbours compute.
#pragma once

#include "plan/run_plan.h"

namespace keel::core::tiling {

// Marks the copies that may run during a neighbouring tile's kernels: those that share no bytes
// with these kernels or with that tile's own copies. To get more of them, it double-buffers bands
// as far as the arena then stays within `bytes`.
void overlap_copies(RunPlan& plan, const Schedule& schedule, int64_t bytes);

}  // namespace keel::core::tiling
