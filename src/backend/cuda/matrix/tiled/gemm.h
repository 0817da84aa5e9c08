// The host's side of kernels/tiled_gemm.cu.
#pragma once

#include "backend/cuda/matrix/tiled/math.h"

namespace keel::core::cuda::tiled {

// For a Conv or a MatMul. Empty if the kernel cannot take it.
Candidates gemm_candidates(const Math& math, const Request& request);

}  // namespace keel::core::cuda::tiled
