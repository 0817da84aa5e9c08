#pragma once

#include "backend/cuda/cuda_stream.h"

namespace keel::core::cuda {

// Selects the launches' kernels, which may run them on `queue`. The context must be current.
std::unique_ptr<Runner> make_cuda_runner(BackendState& state, const Queue& queue,
                                         const std::vector<Launch>& launches,
                                         std::byte* fault_word);

}  // namespace keel::core::cuda
