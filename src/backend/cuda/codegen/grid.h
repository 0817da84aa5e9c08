#pragma once

#include "backend/cuda/driver/launcher.h"
#include "plan/step.h"

namespace keel::core::cuda {

// The grid of a step's kernel that has a grid-stride loop, and work for `blocks` blocks. Where held
// counts decide the work, most of those may find none, so it gets only enough to fill a large card.
inline int64_t grid_for(const Step& step, int64_t blocks, int threads) {
  constexpr int64_t kMostCountedThreads = 1 << 19;
  return capped_grid(step.count_symbols.empty() ? blocks
                                                : std::min(blocks, kMostCountedThreads / threads));
}

}  // namespace keel::core::cuda
