// The rates against which a profile rates each kernel.
#pragma once

#include "runtime/engine.h"

namespace keel::core {

// A backend that does not measure its own is timed on two large products, within the engine's
// budget. Empty if they do not fit it.
std::optional<Peaks> measure_peaks(const Engine& engine);

}  // namespace keel::core
