// Keel's own matrix kernels for every card. They are one GEMM and one flash attention, and there is
// a provider for each way of multiplying: `mma`, `mma_3xtf32`, `wmma` and `simt`.
#pragma once

#include "backend/cuda/matrix/candidate.h"

namespace keel::core::cuda::tiled {

// Appends the providers whose instructions the card has, fastest first. The card must outlive them.
void add_providers(Providers& providers, const Card& card);

}  // namespace keel::core::cuda::tiled
