#pragma once

#include <string>

#include "plan/step.h"

namespace keel::core::cuda::hopper {

// The product kernel's `finish`: the step's epilogue for a run of `lanes` channels. It reads the
// step's inputs as in2 and so on, and holds no size, so that layers can share a kernel.
std::string finish_function(const Step& step, int64_t lanes);

}  // namespace keel::core::cuda::hopper
