// Thread coarsening: gives each thread several elements of a loop nest. They are neighbours in
// memory, so that its accesses are vectors, or all the elements along a short axis, so that what
// they have in common is computed once.
#pragma once

#include <map>
#include <vector>

#include "plan/loop_nest.h"

namespace keel::core::cuda {

constexpr int64_t kWidestAccess = 16;  // The bytes that a thread can load or store at once.

// A thread may take all of an axis up to this length. The innermost axis may be longer.
constexpr int64_t kLongestSharedAxis = 8;

struct CoarsenedNest {
  static CoarsenedNest of(const LoopNest& nest, DType output);

  // A copy of the nest for each of a thread's elements, in memory order. All have the same loops.
  std::vector<LoopNest> elements;
  std::map<int, Expr> computed;  // The computed variables of all the copies.
};

}  // namespace keel::core::cuda
