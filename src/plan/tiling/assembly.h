// Turns the search's choice of sweeps and tile counts into an exact, placed plan.
#pragma once

#include "plan/run_plan.h"
#include "plan/tiling/search.h"

namespace keel::core::tiling {

// Verified, but its steps have no loop nests yet. It has no sweeps if nothing is computed.
RunPlan assemble(Dataflow& flow, const std::vector<Locality>& localities, const Tiling& choice);
void add_nests(RunPlan& plan, const Schedule& schedule, const Target& target);

}  // namespace keel::core::tiling
