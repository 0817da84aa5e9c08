// Writes the Config function `wgmma`. The instruction names each accumulator register, so its
// inline assembly cannot be a template over the tile's width.
#pragma once

#include <string>

#include "graph/tensor.h"

namespace keel::core::cuda::sm90 {

// `wgmma(sums, a, b, accumulate)` multiplies 64 rows of A with `n` columns of B, over 32 bytes of
// K. Both operands are descriptors of shared memory, with K innermost.
std::string wgmma_from_shared(DType a, DType b, int64_t n);
// `wgmma(sums, a, b)` takes A from four registers and B with N innermost, and always accumulates.
std::string wgmma_from_registers(DType dtype, int64_t n);

}  // namespace keel::core::cuda::sm90
