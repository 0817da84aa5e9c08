#pragma once

#include "backend/cpu/nest/code.h"

namespace keel::core::cpu {

// About how many cycles all of the code's loops take on one core, whose vectors have this many
// lanes of 32 bits.
double cycles_of(const Code& code, int64_t vector_lanes);

}  // namespace keel::core::cpu
