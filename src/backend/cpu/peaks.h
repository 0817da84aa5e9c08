#pragma once

#include "backend/cpu/machine.h"
#include "plan/backend.h"

namespace keel::core::cpu {

// Times all threads at multiplying within the first cache, and at copying within the second.
Peaks measure_peaks(Machine& machine);

}  // namespace keel::core::cpu
