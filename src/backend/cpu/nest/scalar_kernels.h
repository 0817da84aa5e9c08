// The Map kernel that takes one element at a time.
#pragma once

#include "backend/cpu/simd/kernels.h"

namespace keel::core::cpu {

// Any operation on any type, by the definitions that the reference uses.
void map_by_definition(const MapCall& call);

}  // namespace keel::core::cpu
