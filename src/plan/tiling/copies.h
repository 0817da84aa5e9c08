#pragma once

#include <vector>

#include "plan/run_plan.h"
#include "plan/tiling/dataflow.h"

namespace keel::core::tiling {

// What moves `box` between the whole tensor on the host and a buffer that holds the window
// `resident`. `pattern` names the two, and has the offset at which the tensor starts on the host.
std::vector<Copy> copies_of(const Dataflow& flow, const Copy& pattern, const Box& resident,
                            const Box& box);

}  // namespace keel::core::tiling
