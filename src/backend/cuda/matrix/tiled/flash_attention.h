// The host's side of kernels/flash_attention.cu.
#pragma once

#include "backend/cuda/matrix/tiled/math.h"

namespace keel::core::cuda::tiled {

constexpr int64_t kWidestHead = 512;

// For an Attention. Empty if the kernel cannot take it.
Candidates flash_attention_candidates(const Math& math, const Request& request);

}  // namespace keel::core::cuda::tiled
