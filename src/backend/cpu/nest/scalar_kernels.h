// Map kernels that take one element at a time.
#pragma once

#include "backend/cpu/simd/kernels.h"

namespace keel::core::cpu {

// Any operation on any type, by the definitions that the reference uses.
void map_by_definition(const MapCall& call);

// Of int64, as sizes are divided. Nothing fails, since an index that is masked off may be anything.
void floor_divide(const MapCall& call);

}  // namespace keel::core::cpu
