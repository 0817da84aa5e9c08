// Reshapes a nest's loops, so that less is left to do for each element.
#pragma once

#include <vector>

#include "plan/loop_nest.h"

namespace keel::core::cpu {

// Of a loop in a nest without symbols. The number 0 stands for a loop that runs once.
inline int64_t length_of(const Dim& variable) {
  return variable.is(0) ? 1 : extent_of(variable).constant();
}

struct SplitOptions {
  // A divided loop is short, and vectors may be better filled by gathering.
  bool divides_innermost = true;
  bool cuts_borders = true;
};

struct SplitNest {
  std::vector<LoopNest> parts;
  bool has_divided_innermost = false;
};

// Nests that together store what `nest`, which has no symbols, does.
//  - A loop is cut where a condition on it changes. Each part of a concatenation then computes only
//    its own formula. So is the short row of a reduction.
//  - The borders where a window overhangs are cut off, and the interior needs no masks.
//  - A loop whose variable is divided by a factor of its extent becomes two. The addresses of
//    reshapes and shuffles then have plain strides.
SplitNest split_loops(const LoopNest& nest, SplitOptions options = {});

}  // namespace keel::core::cpu
