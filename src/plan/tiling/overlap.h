// Copying a tile's bands while its neighbours compute.
#pragma once

#include "plan/run_plan.h"

namespace keel::core::tiling {

// Marks each copy that shares no bytes with what it would pass: a neighbouring tile's computing,
// and that tile's copies between the two. So that there are such copies, a band takes turns between
// two places of its own wherever the arena then stays within `bytes`.
void overlap_copies(RunPlan& plan, const Schedule& schedule, int64_t bytes);

}  // namespace keel::core::tiling
