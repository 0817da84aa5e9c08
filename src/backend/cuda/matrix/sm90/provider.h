// Keel's own matrix kernels for Hopper, which use the TMA and wgmma.
#pragma once

#include "backend/cuda/matrix/candidate.h"

namespace keel::core::cuda::sm90 {

// The card must have wgmma.
std::unique_ptr<Provider> make_provider(const Device& device, const Card& card);

}  // namespace keel::core::cuda::sm90
