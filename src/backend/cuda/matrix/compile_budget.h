// Bounds the time that a model's first run spends on compiling kernels only to time them.
#pragma once

#include "backend/cuda/matrix/autotuner.h"

namespace keel::core::cuda {

// Drops candidates from the shortlists until they have at most `most_sources` kernels between them,
// if it can. Those that promise the whole run least go first. Each list keeps each provider's
// likeliest candidate, and those for other sizes.
void fit_compile_budget(std::span<Shortlist* const> shortlists, size_t most_sources, int sm_count);

}  // namespace keel::core::cuda
