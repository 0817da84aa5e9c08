// Map kernels that take one element at a time.
#pragma once

#include "backend/cpu/simd/block_kernels.h"

namespace keel::core::cpu {

// The C library's float32 function for a common operation, and otherwise the next.
MapKernel scalar_kernel(Meaning meaning);

// Any operation on any type, by the definitions that the reference uses.
void map_by_definition(const MapCall& call);

}  // namespace keel::core::cpu
