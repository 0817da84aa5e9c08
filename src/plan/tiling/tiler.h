// Fitting a run into less memory than it would take whole, or into the cache, with the same result.
#pragma once

#include "plan/run_plan.h"

namespace keel::core {

// The fastest plan found whose arena is at most `bytes`, and no more than `untiled`'s. If there is
// none, the smallest: asked for that one's bytes, this finds a plan, and for one fewer it does not.
// A schedule that holds counts is returned untiled.
RunPlan plan_tiled(const Schedule& schedule, RunPlan untiled, const Backend& backend, Ports ports,
                   int64_t bytes);
// The same, from the start.
RunPlan plan_within(const Schedule& schedule, const Bindings& bindings, const Backend& backend,
                    Ports ports, int64_t bytes);

}  // namespace keel::core
