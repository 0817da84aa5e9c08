// The host's side of kernels/sm90_flash_attention.cu.
#pragma once

#include "backend/cuda/matrix/candidate.h"

namespace keel::core::cuda::sm90 {

// For an Attention. Empty if the kernel cannot take it.
Candidates flash_attention_candidates(const Device& device, const Card& card,
                                      const Request& request);

}  // namespace keel::core::cuda::sm90
