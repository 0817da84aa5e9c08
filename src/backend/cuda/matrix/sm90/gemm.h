// The host's side of kernels/sm90_gemm.cu.
#pragma once

#include "backend/cuda/matrix/candidate.h"

namespace keel::core::cuda::sm90 {

// For a Conv or a MatMul. Empty if the kernel cannot take it.
Candidates gemm_candidates(const Device& device, const Card& card, const Request& request);

}  // namespace keel::core::cuda::sm90
