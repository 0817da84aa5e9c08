#pragma once

#include "backend/cuda/matrix/candidate.h"

namespace keel::core::cuda {

// Every provider of matrix kernels for this card, the fastest of Keel's own first. The device and
// the card must outlive them.
Providers make_providers(const Device& device, const Card& card);

}  // namespace keel::core::cuda
