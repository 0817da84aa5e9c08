// The provider of kernels/depthwise.cu, for any card.
#pragma once

#include "backend/cuda/driver/card.h"
#include "backend/cuda/matrix/candidate.h"

namespace keel::core::cuda {

// The card must outlive the result.
std::unique_ptr<Provider> make_depthwise_provider(const Card& card);

}  // namespace keel::core::cuda
