// Several elements of a loop nest for each thread: neighbours, so that its accesses are wide, or
// all along a short axis, so that what they have in common is computed once.
#pragma once

#include <map>
#include <vector>

#include "plan/loop_nest.h"

namespace keel::core::cuda {

// Any axis that is no longer is taken whole where that pays. The innermost may be longer.
constexpr int64_t kLongestSharedAxis = 8;

struct Lanes {
  static Lanes of(const LoopNest& nest, DType output);

  std::vector<LoopNest> nests;   // In the order of memory, and all over the same loops.
  std::map<int, Expr> computed;  // For all of them.
};

}  // namespace keel::core::cuda
