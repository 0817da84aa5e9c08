#pragma once

#include "plan/run_plan.h"

namespace keel::core::tiling {

// Marks the copies that can be made while a neighbouring tile computes.
void overlap_copies(RunPlan& plan);

}  // namespace keel::core::tiling
